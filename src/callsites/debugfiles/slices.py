"""The binary that a path on the command line, with `--arch`, picks."""

from callsites.debugfiles.identity import slices_named
from callsites.model.errors import InputError
from callsites.model.report import Module
from callsites.objects.base import ObjectFile
from callsites.objects.opening import open_objects


def slices_for(path: str, files: list[ObjectFile], arch: str | None) -> list[ObjectFile]:
    """The slices of a binary that `--arch` selects."""
    chosen = slices_named(files, arch)
    if not chosen:
        remedy = f"give --arch {' or '.join(file.slice_name for file in files)}"
        raise InputError(path, f"it has no {arch} code", remedy)
    return chosen


def executable_module(path: str, arch: str | None, load_address: int | None) -> Module:
    """The module that a file which the user names stands for."""
    file, *others = slices_for(path, open_objects(path), arch)
    if others:
        remedy = f"give --arch {' or '.join(each.slice_name for each in (file, *others))}"
        raise InputError(path, "it is a universal binary", remedy)
    if file.is_relocatable:
        raise InputError(path, "it has not been linked", "give the executable or library")
    binary_path = file.path.removesuffix(".debug")
    return Module(binary_path, load_address, build_id=file.build_id.hex(), arch=file.arch)
