"""Lets a deferred class stand for the plain one where code looks a value up by its type."""


class Disguised(type):
    """A class with this metaclass equals, and hashes as, the class in its `plain` attribute.

    torchvision's v2 transforms choose their fill and their dtype by `type(image)` in a dict.
    """

    plain: type

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.plain

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.plain)
