"""Makes up a program: a graph of small functions in which every route ends in a crash."""

from dataclasses import replace

from random_programs.program import (
    CALLBACK,
    DOUBLE,
    NUMBERS,
    PAGE,
    PAGE_POINTER,
    PAIR,
    Assignment,
    Call,
    Crash,
    Function,
    Program,
    Signature,
    Type,
    Value,
)

# Each table gives the weights of a random choice.
WAYS = {
    "direct": 40,
    "helper": 12,
    "constant table": 5,
    "writable table": 4,
    "overwritten pointer": 3,
    "selected pointer": 3,
    "callback": 14,
    "virtual": 14,
    "catch": 3,
    "inside catch": 1,
    "setjmp": 2,
    "qsort": 2,
    "pthread_once": 2,
    "signal": 2,
    "copy": 1,
}
SEQUELS = {"tail": 66, "add": 12, "use parameters": 14, "escape": 4, "escape member": 4}
CRASHES = {"store": 12, "abort": 3, "trap": 2, "null call": 1, "smash": 3}
BRANCHINGS = {"if": 5, "unlikely": 2, "switch": 3, "goto": 1}

THROUGH_LIBC = {
    "qsort": Signature({"left": Type("const void *"), "right": Type("const void *")}, "int"),
    "pthread_once": Signature({}, "void"),
    "signal": Signature({"number": Type("int")}, "void"),
}
_NEED_CXX = ("virtual", "catch", "inside catch")
# These may be impossible on a route, or lead backwards, so no first site has them.
_DETOURS = ("callback", *THROUGH_LIBC)
# The first two inputs are the operands of a copy that faults halfway.
_FIXED_INPUTS = [PAGE + 0xE00, PAGE]


def weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def generate(random, toolchain):
    """A program that this toolchain can build."""
    return _Generator(random, toolchain).program


class _Generator:
    def __init__(self, random, toolchain):
        self.random, self.toolchain = random, toolchain
        self.result = "void" if self._chance(0.25) else "int"
        self.log_share = random.choice([0.1, 0.4, 0.9])
        signatures = [self._signature(number) for number in range(random.randint(2, 3))]
        inputs = _FIXED_INPUTS + [self._constant() | 1 for _ in range(4)]
        main = Function("main", Signature({}, "int"), "main", ["noinline"])
        self.program = Program(toolchain.is_cxx, signatures, inputs, [main])

        # Calls mostly lead from one rank to a later one. A function and its twins share a rank.
        self.ranks = [[main]] + [self._rank() for _ in range(random.randint(8, 12))]
        leaves = len(self.ranks) - 2
        for index, (function, *_) in enumerate(self.ranks):
            if index < leaves:
                self._fill(function, index)
            else:
                self._fill_leaf(function)
        for original, *twins in self.ranks:
            for twin in twins:
                vars(twin).update(vars(replace(original, name=twin.name)))
        self._hide_local_functions()

    def _chance(self, share):
        return self.random.random() < share

    def _constant(self):
        bits = self.random.choice([0, 3, 7, 8, 15, 16, 31, 32, 63])
        return self.random.getrandbits(bits) * self.random.choice([1, 1, -1]) % 2**64

    def _signature(self, number):
        count = self.random.choice([1, 2, 2, 3, 3, 4, 6, 7, 10])
        types = self.random.choices([*NUMBERS, DOUBLE, PAIR], [2] * 5 + [6] * 5 + [2, 1], k=count)
        if number and self._chance(0.5):
            types[self.random.randrange(count)] = CALLBACK
        conventions = self.toolchain.conventions
        convention = self.random.choice(conventions) if conventions and self._chance(0.15) else ""
        parameters = dict(zip("abcdefghij", types, strict=False))
        return Signature(parameters, self.result, convention, number)

    def _add_function(self, signature, unit, attributes, prefix="fn"):
        number = len(self.program.functions)
        function = Function(f"{prefix}{number:02}", signature, unit, attributes, mark=number)
        self.program.functions.append(function)
        return function

    def _rank(self):
        signature = self.random.choice(self.program.signatures)
        unit = self.random.choice(self.toolchain.units)
        is_method = self.program.is_cxx and not signature.convention and self._chance(0.35)
        prefix = "Node" if is_method else "fn"
        count = 2 if self._chance(0.2) else 1
        # An inlined twin would leave nothing in the file to tell it by.
        attributes = ["noinline"] if count > 1 or self._chance(0.85) else []
        if self._chance(0.06):
            attributes.append("cold")
        rank = [self._add_function(signature, unit, attributes, prefix) for _ in range(count)]
        rank[0].has_two_bases = is_method and self._chance(0.5)
        return rank

    def _fill_start(self, function):
        if self._chance(self.log_share):
            function.log = "call" if self._chance(0.25) else "store"
            function.logs_lines = self._chance(0.4) and not self._has_twin(function)
        while function.signature.numbers and self._chance(0.25):
            function.assignments.append(self._assignment(function))

    def _has_twin(self, function):
        return any(function in rank and len(rank) > 1 for rank in self.ranks)

    def _fill_leaf(self, function):
        self._fill_start(function)
        crashes = dict(CRASHES)
        if not self.toolchain.protects_stack or "noinline" not in function.attributes:
            del crashes["smash"]
        way = weighted(self.random, crashes)
        function.sites = [Crash(way)]
        if way in ("abort", "trap") and not function.is_method and self._chance(0.4):
            function.attributes.append("noreturn")

    def _fill(self, function, rank):
        self._fill_start(function)
        function.branching = weighted(self.random, BRANCHINGS)
        counts = [2, 3, 5, 6] if function.branching == "switch" else [1, 1, 1, 2, 2, 3]
        for _ in range(self.random.choice(counts)):
            function.sites.append(self._site(function, rank))

    def _site(self, caller, rank):
        is_first = not caller.sites
        if not is_first and self._chance(0.04):
            return Crash(self.random.choice(["store", "abort"]))
        while True:
            way = weighted(self.random, WAYS)
            if (way in _NEED_CXX and not self.program.is_cxx) or (way in _DETOURS and is_first):
                continue
            call = self._call(way, caller, rank)
            if call is not None:
                call.sequel = weighted(self.random, SEQUELS)
                return call

    def _target(self, caller, rank):
        if caller.sites and self._chance(0.3):
            # Several jumps to one callee, which the compiler may merge.
            call = caller.sites[0]
            while call.way == "helper":
                call = call.targets[0].sites[0]
            if call.way == "direct":
                return call.targets[0]
        if caller.sites and rank and self._chance(0.15):
            return self.random.choice(self.random.choice(self.ranks[1 : rank + 1]))
        return self.random.choice(self.random.choice(self.ranks[rank + 1 : rank + 4]))

    def _alike(self, signature, are_methods):
        """The functions that one pointer, or one virtual call, can reach."""
        return [
            function
            for rank in self.ranks
            for function in rank
            if function.signature is signature and function.is_method == are_methods
        ]

    def _call(self, way, caller, rank):
        """A call of that kind, or None if the functions at hand allow none."""
        if way == "callback":
            if CALLBACK not in caller.signature.parameters.values():
                return None
            signature = self.program.signatures[0]
            has_callbacks = self._alike(signature, False)
            return self._with_arguments(way, caller, [], signature) if has_callbacks else None
        if way == "copy":
            return self._copy(caller)
        target = self._target(caller, rank)
        if way == "direct":
            return self._with_arguments(way, caller, [target], target.signature)
        if way == "helper" or way in THROUGH_LIBC:
            return self._relay(way, caller, target)
        if target.is_method != (way == "virtual"):
            return None
        count = self.random.choice([1, 3]) if "table" in way else 1
        others = self.random.choices(self._alike(target.signature, target.is_method), k=count)
        call = self._with_arguments(way, caller, [target, *others], target.signature)
        if "catch" in way and caller.signature.numbers:
            call.in_try = self._assignment(caller)
        return call

    def _relay(self, way, caller, target):
        """A call of a new function that calls `target`: an inlined helper, or a libc callback."""
        if way == "helper":
            signature = self.random.choice([caller.signature, target.signature])
            signature = Signature(signature.parameters, self.result)
            relay = self._add_function(signature, caller.unit, ["always_inline"])
            relay.is_static = True
            call = self._with_arguments(way, caller, [relay], signature)
        elif way == "signal" and self.program.signal_handler:
            return None
        else:
            relay = self._add_function(THROUGH_LIBC[way], caller.unit, ["noinline"])
            call = Call(way, Signature({}, "void" if way == "qsort" else "int"), [relay], [])
            if way == "signal":
                self.program.signal_handler = relay
        self._fill_start(relay)
        relay.sites = [self._with_arguments("direct", relay, [target], target.signature)]
        relay.sites[0].sequel = "tail" if self._chance(0.8) else "add"
        return call

    def _copy(self, caller):
        signature = Signature({"to": PAGE_POINTER, "from": PAGE_POINTER}, "void")
        copier = self._add_function(signature, caller.unit, ["noinline"])
        copier.sites = [Crash("copy")]
        return Call("copy", signature, [copier], [Value(PAGE_POINTER, 0), Value(PAGE_POINTER, 1)])

    def _with_arguments(self, way, caller, targets, signature):
        # Arguments that stay in their registers allow conditional tail calls.
        share_kept = self.random.choice([0.2, 0.6, 1])
        arguments = [
            Value(type, name)
            if caller.signature.parameters.get(name) == type and self._chance(share_kept)
            else self._value(type, caller)
            for name, type in signature.parameters.items()
        ]
        return Call(way, signature, targets, arguments)

    def _value(self, type, function):
        if type == CALLBACK:
            callbacks = self._alike(self.program.signatures[0], False)
            return Value(type, self.random.choice(callbacks) if callbacks else None)
        if not type.bits:
            return Value(type)
        if function.signature.numbers and self._chance(0.55):
            source = self.random.choice(function.signature.numbers)
            if self._chance(0.5):
                return Value(type, source)
            return Value(type, source, self.random.choice([1, 1, 3]), self.random.randint(-9, 9))
        if self._chance(0.5):
            return Value(type, self.random.randrange(len(_FIXED_INPUTS), len(self.program.inputs)))
        return Value(type, offset=self._constant())

    def _assignment(self, function):
        name = self.random.choice(function.signature.numbers)
        return Assignment(name, self._value(function.signature.parameters[name], function))

    def _hide_local_functions(self):
        """Makes some of the functions static that no other unit names."""
        shared = set()
        for function in self.program.functions:
            for call in function.sites:
                if isinstance(call, Call):
                    passed = [v.source for v in call.arguments if isinstance(v.source, Function)]
                    shared.update(f for f in call.targets + passed if f.unit != function.unit)
        for function in self.program.functions[1:]:
            if function not in shared and not function.is_method and self._chance(0.5):
                function.is_static = True
