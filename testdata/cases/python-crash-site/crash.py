import ctypes


def load():
    items = ["x"]
    # Corrupts the list, as a bad extension would.
    ctypes.c_void_p.from_address(id(items) + 24).value = 8
    return repr(items)


load()
