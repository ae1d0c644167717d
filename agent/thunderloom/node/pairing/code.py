"""The six-digit code with which one other Mac can pair. Pure: time is passed in."""

import secrets

MAX_TRIES = 3
LIFETIME_S = 600.0

_DIGITS = 6
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 10.0, 3600.0


class PairingCode:
    """An unpaired Mac always has a code, except during a growing back-off after wrong guesses.

    A paired Mac has one only for a while after its user asks.
    """

    def __init__(self) -> None:
        self._code: str | None = None
        self._tries = 0
        self._expires_s = 0.0
        self._paused_until_s = 0.0
        self._pause_s = _FIRST_PAUSE_S

    def current(self, now_s: float, paired: bool) -> str | None:
        if paired and now_s >= self._expires_s:
            self._code = None
        elif self._code is None and not paired and now_s >= self._paused_until_s:
            self._generate()
        return self._code

    def renew(self, now_s: float) -> str:
        self._expires_s, self._pause_s = now_s + LIFETIME_S, _FIRST_PAUSE_S
        return self._generate()

    def take_try(self, now_s: float, paired: bool) -> str | None:
        """The code for one handshake, which counts as a wrong guess until `use` is called."""
        code = self.current(now_s, paired)
        if code:
            self._tries += 1
            if self._tries >= MAX_TRIES:
                self._code, self._paused_until_s = None, now_s + self._pause_s
                self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return code

    def use(self) -> None:
        self._code, self._expires_s, self._paused_until_s = None, 0.0, 0.0

    def _generate(self) -> str:
        self._code, self._tries = f"{secrets.randbelow(10**_DIGITS):0{_DIGITS}}", 0
        return self._code


def clean_code(text: str) -> str | None:
    """The digits of a code as typed or pasted, or None if it cannot be one."""
    digits = "".join(c for c in text if not c.isspace() and c not in "-–")
    return digits if len(digits) == _DIGITS and digits.isascii() and digits.isdigit() else None
