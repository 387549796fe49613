"""Line programs: from an address to a file, line and column."""

import posixpath
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.ranges import contains
from callsites.dwarf.units import Unit
from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError
from callsites.model.intervals import IntervalMap
from callsites.objects.cursor import Cursor

_FIELD_MASK: Final = 0xFFFFFFFF  # Keeps a damaged operand within a machine integer.


@final
class LineHeader:
    """The file names of a unit's line program, and what is needed to run it."""

    def __init__(self, unit: Unit, offset: int) -> None:
        cursor = unit.file.window(
            ".debug_line", offset, unit.file.table_end(".debug_line", offset) - offset
        )
        end, offset_size = forms.read_initial_length(cursor)
        self.end = end
        self._paths: dict[int, str | None] = {}
        version = cursor.u16()
        cursor.skip(2 if version >= 5 else 0)
        header_length = cursor.unsigned(offset_size)
        self.program = Cursor(cursor.data, int(cursor.position) + header_length, cursor.big_endian)
        self.instruction_length = cursor.u8()
        cursor.skip(1 if version >= 4 else 0)
        self.starts_statements = cursor.u8() != 0
        self.line_base = cursor.signed(1)
        self.line_range = cursor.u8()
        self.opcode_base = cursor.u8()
        if self.line_range == 0 or self.opcode_base == 0:
            raise DamagedDataError("the line program's header is not valid")
        self.operand_counts = cursor.take(self.opcode_base - 1)
        self._compilation_folder = unit.root().string(dw.AT_comp_dir) or ""
        encoding = forms.encoding_for(version, unit.encoding.address_size, offset_size)
        if version >= 5:
            self._folders = [name for name, _ in _read_described_table(unit, encoding, cursor)]
            self._files = _read_described_table(unit, encoding, cursor)
        else:
            self._folders = _read_folders(cursor)
            self._files = _read_files(cursor)

    def path(self, file: int) -> str | None:
        if file not in self._paths:
            self._paths[file] = self._joined(file)
        return self._paths[file]

    def _joined(self, file: int) -> str | None:
        if not 0 <= file < len(self._files) or not self._files[file][0]:
            return None
        name, index = self._files[file]
        folder = self._folders[index] if index < len(self._folders) else ""
        if index == 0 and folder:  # DWARF 5 repeats the compilation folder as folder 0.
            return posixpath.normpath(posixpath.join(folder, name))
        return posixpath.normpath(posixpath.join(self._compilation_folder, folder, name))


def _read_folders(cursor: Cursor) -> list[str]:
    folders = [""]
    while folder := cursor.string():
        folders.append(folder)
    return folders


def _read_files(cursor: Cursor) -> list[tuple[str, int]]:
    files = [("", 0)]
    while name := cursor.string():
        files.append((name, cursor.uleb()))
        cursor.uleb()
        cursor.uleb()
    return files


def _read_described_table(
    unit: Unit, encoding: forms.Encoding, cursor: Cursor
) -> list[tuple[str, int]]:
    """The names and folder indexes of a DWARF 5 table, which describes its own columns."""
    columns = [(cursor.uleb(), cursor.uleb()) for _ in range(cursor.u8())]
    rows: list[tuple[str, int]] = []
    for _ in range(cursor.uleb()):
        start, name, folder = cursor.position, "", 0
        for content, form in columns:
            if content == dw.LNCT_path and form == dw.FORM_string:
                name = cursor.string()
            elif content == dw.LNCT_path:
                name = unit.string(form, encoding.read(cursor, form)) or ""
            elif content == dw.LNCT_directory_index:
                folder = abs(encoding.read(cursor, form))
            else:
                encoding.read(cursor, form)
        if cursor.position == start:
            raise DamagedDataError("the line program's file table is not valid")
        rows.append((name, folder))
    return rows


@final
class LineTable:
    """The rows of a line program, as columns. A row's address counts from its sequence's start."""

    def __init__(self, header: LineHeader, code: list[AddressRange]) -> None:
        self._distances = vec[i64]()
        self._files = vec[i64]()
        self._lines = vec[i64]()
        self._columns = vec[i64]()
        self._statements = vec[i64]()
        """The line of the last statement that starts at each row, or zero."""
        # A sequence that starts outside the code describes a function that the linker discarded.
        sequences = [each for each in self._run(header) if contains(code, each[0])]
        self._sequences = IntervalMap[tuple[int, int, int]](sequences)

    def _run(self, header: LineHeader) -> list[tuple[int, int, tuple[int, int, int]]]:
        """The frequent opcodes are read without the cursor, and the columns are locals."""
        data = header.program.data
        cursor = Cursor(data, header.program.position, header.program.big_endian)
        position: i64 = cursor.position
        end: i64 = min(header.end, len(data))
        step: i64 = header.instruction_length
        opcode_base: i64 = header.opcode_base
        line_base: i64 = header.line_base
        line_range: i64 = header.line_range
        distances, files, lines, columns = vec[i64](), vec[i64](), vec[i64](), vec[i64]()
        statements = vec[i64]()
        is_statement = header.starts_statements
        sequences: list[tuple[int, int, tuple[int, int, int]]] = []
        start, first_row = 0, 0
        distance: i64 = 0
        file: i64 = 1
        line: i64 = 1
        column: i64 = 0
        while position < end:
            opcode = i64(data[position])
            position += 1
            if opcode >= opcode_base or opcode == dw.LNS_copy:
                if opcode >= opcode_base:
                    advance = (opcode - opcode_base) // line_range
                    distance += advance * step
                    line += line_base + opcode - opcode_base - advance * line_range
                last = len(distances) - 1
                if last >= first_row and distances[last] == distance:  # Only the last one counts.
                    files[last], lines[last], columns[last] = file, line & _FIELD_MASK, column
                    if is_statement:
                        statements[last] = line & _FIELD_MASK
                else:
                    distances = append(distances, distance)
                    files = append(files, file)
                    lines = append(lines, line & _FIELD_MASK)
                    columns = append(columns, column)
                    statements = append(statements, line & _FIELD_MASK if is_statement else 0)
                continue
            if opcode == dw.LNS_set_column and position < end and data[position] < 0x80:
                column = i64(data[position])
                position += 1
                continue
            if opcode == dw.LNS_negate_stmt:
                is_statement = not is_statement
                continue
            cursor.position = position
            if opcode == dw.LNS_set_column:
                column = cursor.uleb() & _FIELD_MASK
            elif opcode == dw.LNS_advance_line:
                line += cursor.sleb() & _FIELD_MASK
            elif opcode == dw.LNS_set_file:
                file = cursor.uleb() & _FIELD_MASK
            elif opcode == dw.LNS_advance_pc:
                distance += i64(cursor.uleb() & _FIELD_MASK) * step
            elif opcode == dw.LNS_const_add_pc:
                distance += (255 - opcode_base) // line_range * step
            elif opcode == dw.LNS_fixed_advance_pc:
                distance += cursor.u16()
            elif opcode != 0:
                for _ in range(header.operand_counts[opcode - 1]):
                    cursor.uleb()
            else:
                length = cursor.uleb()
                following = int(cursor.position) + length
                extended = cursor.u8() if length else 0
                rows = len(distances)
                if extended == dw.LNE_set_address:
                    address = cursor.unsigned(length - 1)
                    if rows == first_row:
                        start = address
                    distance = (address - start) & _FIELD_MASK
                elif extended == dw.LNE_end_sequence:
                    if rows > first_row:
                        sequences.append((start, start + int(distance), (start, first_row, rows)))
                    start, first_row, distance, file, line, column = 0, rows, 0, 1, 1, 0
                    is_statement = header.starts_statements
                cursor.seek(following)
            position = cursor.position
        self._distances, self._files, self._lines, self._columns = distances, files, lines, columns
        self._statements = statements
        return sequences

    def _find(self, address: int) -> tuple[int, int, int] | None:
        """The start and first row of the address's sequence, and its last row at or before it."""
        sequences = self._sequences.covering(address)
        # gold leaves the lines of every function that it folded, and nothing tells whose are whose.
        if not sequences or (len(sequences) > 1 and sequences[0][0] == sequences[1][0]):
            return None
        start, first, high = sequences[0]
        low = first
        while high - low > 1:
            middle = (low + high) // 2
            if self._distances[middle] <= address - start:
                low = middle
            else:
                high = middle
        return start, first, low

    def row_at(self, address: int) -> tuple[int, int, int] | None:
        """The file index, line and column of the last row at or before `address`."""
        found = self._find(address)
        if found is None:
            return None
        row = found[2]
        return int(self._files[row]), int(self._lines[row]), int(self._columns[row])

    def statements_in(self, start: int, end: int) -> list[int]:
        """The lines of the statements that start from one address to another, both included."""
        found, lines = self._find(end), list[int]()
        if found is not None:
            base, first, row = found
            while row >= first and base + int(self._distances[row]) >= start:
                if self._statements[row]:
                    lines.append(int(self._statements[row]))
                row -= 1
        return lines
