"""The package's exception."""


class MoeError(Exception):
    """A call was refused, and has written nothing.

    `message` names the op, the argument and the cause. `status` is the name of the C status, such
    as "MOE_ERR_SHAPE".
    """

    __module__ = "moeops"

    def __init__(self, message: str, status: str = "MOE_ERR_ARGUMENT") -> None:
        super().__init__(message)
        self.message = message
        self.status = status
