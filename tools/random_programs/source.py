"""Writes a program as C or C++. It includes no header, which would cost more than all the rest."""

from random_programs.program import CALLBACK, DOUBLE, PAIR, Crash, Function

_PRELUDE = """\
typedef unsigned long word;
struct pair { long first, second; };
struct page { long words[128]; };
struct box { long value; char link; };
#ifdef __cplusplus
typedef bool flag;
extern "C" {
#else
typedef _Bool flag;
#endif
extern const unsigned char *route;
extern volatile word *notes, inputs[], sink;
extern volatile int *volatile nowhere;
extern char *volatile escaped, *volatile escaped_link;
extern int (*volatile nothing)(void);
extern struct pair any_pair;
extern long jump_buffer[], sorted[];
extern int once;
void note(word), jump_if(int), fill(char *, word);
void abort(void) __attribute__((noreturn));
int _setjmp(void *) __attribute__((returns_twice));
int raise(int), pthread_once(int *, void (*)(void));
void (*signal(int, void (*)(int)))(int);
void qsort(void *, word, word, int (*)(const void *, const void *));
#ifdef __cplusplus
}
struct Padding { virtual void pad() {} long padding = 0; };
void throw_if(int);
#endif
#define NEXT (*route++)
#define NOTE(value) (*notes++ = (word)(value))
#define SCRIBBLE (*escaped ^= 1, escaped_link[-8] ^= 1)
"""
_SIGUSR1 = 10


def write_program(program):
    """The text of each file by its name, and the line of each (function, index of a site)."""
    files, lines = {}, {}
    for unit in program.units:
        writer = _UnitWriter(program, unit, lines)
        files[program.file_of(unit)] = "\n".join(writer.text) + "\n"
    return files, lines


def _parameters(signature):
    return ", ".join(f"{t.spelling} {name}" for name, t in signature.parameters.items()) or "void"


def _attributes(*names):
    return "".join(f"__attribute__(({name})) " for name in names if name)


def _heading(function):
    signature = function.signature
    storage = "static " if function.is_static else ""
    if function.is_helper:
        storage += "inline "
    name = f"{function.name}::run" if function.is_method else function.name
    attributes = _attributes(*function.attributes, signature.convention)
    return f"{storage}{attributes}{signature.result} {name}({_parameters(signature)})"


def _expression(value, function):
    source = value.source
    if isinstance(source, Function):
        return source.name
    is_plain = (value.factor, value.offset) == (1, 0)
    if is_plain and function.signature.parameters.get(source) == value.type:
        return source
    if not value.type.bits:
        return {DOUBLE: "1.5", PAIR: "any_pair", CALLBACK: "0"}[value.type]
    if source is None:
        return f"({value.type.spelling}){value.offset:#x}ul"
    term = f"inputs[{source}]" if isinstance(source, int) else f"(word){source}"
    if not is_plain:
        term = f"({term} * {value.factor} + {value.offset})"
    return f"({value.type.spelling}){term}"


def _assignment(assignment, function):
    return f"{assignment.parameter} = {_expression(assignment.value, function)};"


def _leave(function, value="0"):
    if function.signature.result == "void":
        return "return;" if value == "0" else f"sink = {value}; return;"
    return f"return {value};"


class _UnitWriter:
    def __init__(self, program, unit, lines):
        self.program, self.lines = program, lines
        self.text = _PRELUDE.splitlines()
        self.tables = {}
        own = [function for function in program.functions if function.unit == unit]
        self._declare(own)
        for function in own:
            self._define_tables(function)
        if unit == "main":
            self._add(f"volatile word inputs[] = {{{', '.join(map(hex, program.inputs))}}};")
            if program.is_cxx:
                self._add(_attributes("noinline") + "void throw_if(int c) { if (c) throw c; }")
        for function in own:
            self._define(function)

    def _add(self, *lines):
        self.text += lines

    def _declare(self, own):
        for signature in self.program.signatures:
            result, number, parameters = signature.result, signature.number, _parameters(signature)
            convention = _attributes(signature.convention)
            self._add(f"typedef {result} ({convention}*pointer{number})({parameters});")
            if self.program.is_cxx:
                self._add(f"struct Base{number} {{ virtual {result} run({parameters}) = 0; }};")
        for function in self.program.functions[1:]:
            signature = function.signature
            if function.is_method:
                bases = "Padding, " if function.has_two_bases else ""
                method = f"{signature.result} run({_parameters(signature)}) override;"
                storage = "" if function in own else "extern "
                self._add(
                    f"struct {function.name} : {bases}Base{signature.number} {{ {method} }};",
                    f"{storage}{function.name} {function.object};",
                )
            elif function in own or not function.is_static:
                self._add(f"{_heading(function)};")

    def _define_tables(self, function):
        """Twins share their sites, and so their tables."""
        for call in function.sites:
            if call in self.tables or isinstance(call, Crash):
                continue
            name, number = f"table_{function.unit}{len(self.tables)}", call.signature.number
            entries = ", ".join(target.name for target in call.targets)
            if call.way == "virtual":
                objects = ", ".join(f"&{target.object}" for target in call.targets)
                self._add(f"Base{number} *{name}[] = {{{objects}}};")
            elif call.way == "constant table":
                self._add(f"static const pointer{number} {name}[] = {{{entries}}};")
            elif call.way in ("writable table", "overwritten pointer"):
                self._add(f"pointer{number} {name}[] = {{{entries}}};")
            else:
                continue
            self.tables[call] = name

    def _define(self, function):
        self._add("", f"{_heading(function)} {{")
        if function.log:
            note = "note" if function.log == "call" else "NOTE"
            logged = [function.mark, *function.signature.numbers]
            self._add("  " + " ".join(f"{note}((word){each});" for each in logged))
        self._add(*(f"  {_assignment(each, function)}" for each in function.assignments))
        last = len(function.sites) - 1
        if last:
            self._add("  unsigned choice = NEXT;")
        branching = function.branching if last else "if"
        if branching == "switch":
            self._add("  switch (choice) {")
        elif branching == "goto":
            labels = ", ".join(f"&&site{index}" for index in range(last + 1))
            self._add(f"  static void *const labels[] = {{{labels}}};", "  goto *labels[choice];")
        for index in range(last + 1):
            opening = {
                "if": f"if (choice == {index}) " if index < last else "",
                "unlikely": f"if (__builtin_expect(choice == {index}, 0)) " if index < last else "",
                "switch": f"case {index}: " if index < last else "default: ",
                "goto": f"site{index}: ",
            }[branching]
            self._add(f"  {opening}{{")
            self._write_site(function, index)
            self._add("  }")
        if branching == "switch":
            self._add("  }")
        self._add("}")

    def _write_site(self, function, index):
        site = function.sites[index]
        if isinstance(site, Crash):
            before, statement, after = _crash(site, function)
        else:
            before, call, after = self._call(site, function)
            preparation, statement = _with_sequel(call, site, function)
            before += preparation
        if function.logs_lines:
            statement = f"NOTE(__LINE__); {statement}"
        self._add(*(f"    {line}" for line in [*before, statement]))
        self.lines[function, index] = len(self.text)
        self._add(*(f"    {line}" for line in after))

    def _call(self, call, function):
        """The lines before a call, its expression, and the lines after it."""
        way, table = call.way, self.tables.get(call)
        arguments = ", ".join(_expression(value, function) for value in call.arguments)
        names = [target.name for target in call.targets]
        pointer = f"pointer{call.signature.number}"
        before, after = ["unsigned pick = NEXT;"] if len(names) > 1 else [], []
        callee = "callee"
        if way == "qsort":
            callee, arguments = "qsort", f"sorted, 2, sizeof(long), {names[0]}"
        elif way == "pthread_once":
            callee, arguments = "pthread_once", f"&once, {names[0]}"
        elif way == "signal":
            before.append(f"signal({_SIGUSR1}, {names[0]});")
            callee, arguments = "raise", _SIGUSR1
        elif way == "callback":
            callee = next(n for n, t in function.signature.parameters.items() if t == CALLBACK)
        elif way == "virtual":
            callee = f"{table}[pick]->run"
        elif way in ("constant table", "writable table"):
            callee = f"{table}[pick & {len(names) - 1}]"
        elif way == "overwritten pointer":
            # Afterwards the slot holds the function that was not called.
            before += [
                f"{pointer} volatile *slot = {table};",
                f"*slot = pick ? {names[1]} : {names[0]};",
                f"{pointer} callee = *slot;",
                f"*slot = pick ? {names[0]} : {names[1]};",
            ]
        elif way == "selected pointer":
            before.append(f"{pointer} callee = pick ? {names[1]} : {names[0]};")
        elif way == "setjmp":
            before += [
                f"{pointer} volatile callee = {names[0]};",
                "if (!_setjmp(jump_buffer)) {",
                f"  jump_if(pick == 0); callee = {names[1]}; jump_if(1); {_leave(function)}",
                "}",
            ]
        elif way in ("catch", "inside catch"):
            change = _assignment(call.in_try, function) if call.in_try else ""
            before += [
                f"{pointer} callee = {names[0]};",
                "try {",
                f"  throw_if(pick == 0); callee = {names[1]}; {change}",
                f"  throw_if(pick == 1); {_leave(function)}",
                "} catch (int) {",
            ]
            (before if way == "catch" else after).append("}")
        else:
            target = call.targets[0]
            callee = f"{target.object}.run" if target.is_method else target.name
        return before, f"{callee}({arguments})", after


def _with_sequel(expression, call, function):
    """The lines that prepare for the sequel of a call, and the statement that holds both."""
    numbers, before = function.signature.numbers, []
    if call.sequel == "tail":
        if function.signature.result == call.signature.result == "int":
            return [], f"return {expression};"
        return [], f"{expression}; {_leave(function)}"
    if call.sequel == "add" or not numbers:
        used = "1"
    elif call.sequel == "use parameters":
        used = " + ".join(f"(word){name}" for name in numbers)
    elif call.sequel == "escape":
        before, used = [f"escaped = (char *)&{numbers[0]};"], f"(word){numbers[0]}"
    else:
        before = [f"struct box box = {{(long){numbers[0]}, 0}};", "escaped_link = &box.link;"]
        used = "box.value"
    if call.signature.result == "void":
        return before, f"{expression}; {_leave(function, used)}"
    return before, f"int result = {expression}; {_leave(function, f'result + {used}')}"


def _crash(crash, function):
    """The lines before a crash, its statement, and the lines after it."""
    if crash.way == "copy":
        return [], "*to = *from;", []
    # What the callers let escape is changed first, so that a stale stack slot shows.
    before, after = ["SCRIBBLE;", f"sink = {function.mark};"], [_leave(function)]
    if crash.way == "store":
        stored = " + ".join(f"(word){name}" for name in function.signature.numbers[:2]) or "1"
        return before, f"*nowhere = {stored};", after
    if crash.way == "null call":
        is_void = function.signature.result == "void"
        return before, "nothing();" if is_void else "return nothing();", []
    if crash.way == "smash":
        return [*before, "char buffer[8];"], f"fill(buffer, {24 + function.mark % 3 * 8});", after
    statement = "abort();" if crash.way == "abort" else "__builtin_trap();"
    if "noreturn" in function.attributes:
        return before, statement, []
    return before, f"if (inputs[0]) {statement}", after
