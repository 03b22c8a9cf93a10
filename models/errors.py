"""The one error whose message is shown."""


class UserError(Exception):
    """Something that the user can put right. The message says what, and never holds patient data or a secret."""
