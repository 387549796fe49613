import collections
import dataclasses
import datetime
import functools
import itertools
import json
import pickle
import re
import struct


@dataclasses.dataclass(order=True)
class P:
    x: int
    y: str


rows = sorted(P(i * 7919 % 211, f"{i / 3:.2f}") for i in range(50))
print(
    json.loads(json.dumps([dataclasses.asdict(r) for r in rows]))[:2],
    pickle.loads(pickle.dumps(rows))[0],
)
print(
    collections.Counter(re.findall(r"\d+", repr(rows))).most_common(2),
    struct.pack("<id", 1, 2.0).hex(),
    7**200 // 3**90,
)
print(
    datetime.date(2020, 1, 1) + datetime.timedelta(40),
    list(itertools.permutations("abc")),
    functools.reduce(max, {1, 2} ^ {3}),
)
