"""A quick way to make the named tuples of which a batch makes millions."""

from typing import Any, Final

make_record: Final[Any] = tuple.__new__
"""Takes the class and all of its fields. The class's own constructor is interpreted, and slower."""
