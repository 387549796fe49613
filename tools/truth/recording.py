"""Replays a trace beside a shadow stack, to learn which frames each tail call erased.

A recording is plain JSON: `images`, and `samples` that are each a stack, innermost first. A frame
has its `address`, its `function`, and the functions `erased` between it and its caller.
"""

import re
from dataclasses import dataclass, field
from functools import cache

import capstone

from truth.images import STUB, Function

DECODERS = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "arm64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    "x86": (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    "arm": (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
    "thumb": (capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB),
    "riscv64": (capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC),
    "s390": (capstone.CS_ARCH_SYSZ, capstone.CS_MODE_BIG_ENDIAN),
}
_IF = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
# What a call and a return look like. One that is followed by the next instruction was not taken.
KINDS = {
    "arm": (rf"blx?{_IF} .*", rf"bx{_IF} lr|(pop|ldm).* .*pc\}}|ldr.* pc, \[sp\].*"),
    "riscv64": (r"(c\.)?jalr? (?!t1,).*", r"ret|(c\.)?jr (ra|t0)"),
    "s390": (r"brasl .*|basr .*", r"b\w*r %r14|br %r4"),
}
USUAL_KINDS = (r"(\w+ )?(call|bl|blr|blra[ab]z?) .*", r"(\w+ )?ret\w*( .*)?")
LANDMARKS = ("sink", "fatal")


@dataclass
class Activation:
    return_address: int | None
    function: Function | None = None
    address: int = 0
    jump: int = 0
    erased: list = field(default_factory=list)
    is_in_stub: bool = False
    is_known: bool = True
    """False once it has run code that has no symbol, where we cannot tell functions apart."""

    def enter(self, function, address):
        self.address = address
        self.is_in_stub = function is STUB or (function and "_dl_runtime_resolve" in function.name)
        if function is None:
            self.is_known = False
        elif not self.is_in_stub:
            if self.function not in (None, function):
                self.erased.append((self.function, self.jump))
            self.function, self.jump = function, address

    def to_json(self, address):
        # A function that has jumped to a stub is gone already.
        has_left = self.is_in_stub and self.function
        erased = self.erased + ([(self.function, self.jump)] if has_left else [])
        return {
            "address": address,
            "function": None if self.is_in_stub or not self.is_known else self.function.name,
            "erased": [
                {"function": function.name, "entry": function.entry, "jump": jump}
                for function, jump in reversed(erased)
            ]
            if self.is_known
            else None,
        }


def record(images, addresses, arch):
    """Samples: the whole stack at each entry to a landmark, and each new way into a function."""
    decoder = cache(lambda name: capstone.Cs(*DECODERS[name]))
    calls, returns = KINDS.get(arch, USUAL_KINDS)

    @cache
    def look_up(address):
        image = next((i for i in images if 0 <= address - i.start < i.size), None)
        name = "thumb" if image and image.is_thumb(address) else arch
        decoded = image and next(decoder(name).disasm_lite(image.read(address), address, 1), None)
        size, text = (decoded[1], f"{decoded[2]} {decoded[3]}".strip()) if decoded else (0, "")
        kind = "call" if re.fullmatch(calls, text) else "ret" if re.fullmatch(returns, text) else ""
        return image and image.function_at(address), size, kind

    stack, landmarks, moments = [], [], {}
    last_address, last_size, last_kind = 0, 0, ""
    for address in addresses:
        function, size, kind = look_up(address)
        if not stack:
            if function is None or function.name != "main":
                continue
            stack.append(Activation(None))
        elif address == last_address + last_size and function is look_up(last_address)[0]:
            pass
        elif last_kind == "call":
            stack.append(Activation(last_address + last_size))
        elif last_kind == "ret":
            # A return that goes elsewhere is a jump. A retpoline's also ends its own inner call.
            if stack[-1].return_address in (address, None):
                stack.pop()
            elif (
                _is_inside_retpoline(stack, look_up) and stack.pop().function is stack[-1].function
            ):
                stack[-1].jump = last_address
            if not stack:
                break
        top = stack[-1]
        top.enter(function, address)
        last_address, last_size, last_kind = address, size, kind
        if function and function.name in LANDMARKS and address == function.entry:
            landmarks.append(_sample(stack))
        elif len(stack) > 1 and top.is_known and not _is_inside_retpoline(stack, look_up):
            key = (top.return_address, function, top.function, tuple(top.erased[-8:]))
            moments[key] = moments.get(key) or _sample(stack[-2:])
    return {
        "images": [
            {"code_file": str(i.path), "code_id": i.build_id, "image_addr": hex(i.start)}
            | {"image_size": i.size, "arch": arch}
            for i in images
        ],
        "landmarks": landmarks,
        "moments": list(moments.values()),
    }


def _is_inside_retpoline(stack, look_up):
    """Its inner call is no call: it enters no function at its start."""
    top = stack[-1]
    caller = look_up(top.return_address - 1)[0]
    is_own_label = caller is top.function and not top.erased and top.address == top.jump
    return caller is STUB or (is_own_label and top.address != top.function.entry)


def _sample(stack):
    addresses = [stack[-1].address] + [frame.return_address for frame in reversed(stack[1:])]
    frames = [f.to_json(address) for f, address in zip(reversed(stack), addresses, strict=True)]
    frames[-1]["erased"] = None
    return frames
