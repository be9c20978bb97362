"""Numbers as spreadsheets save them, in either convention."""

from __future__ import annotations

import math
import re

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def parse_number(text: str, decimal_mark: str | None, *, whole: bool = False) -> float:
    """Read 1234.5, 1,234.5, 1.234,5 or 1 234,5.

    `decimal_mark` settles forms like 1,234. If it is None they are refused, unless the number
    must be `whole`.
    """
    digits = re.sub(r"(?<=\d)[\s'\u2019_](?=\d{3}(\D|$))", "", text.strip())
    marks = re.findall("[.,]", digits)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        if whole and digits.endswith(".000") and decimal_mark == ".":
            grouping = ","
        elif whole:
            grouping = marks[0]
        elif decimal_mark is None:
            raise ValueError(
                f"{text!r} could be {digits.replace(marks[0], '')} or {digits.replace(',', '.')}0. "
                "Write it in one of those ways"
            )
        else:
            grouping = "," if decimal_mark == "." else "."
    else:
        grouping = marks[0] if len(marks) > 1 else ""
    if grouping and grouping in digits:
        if not re.fullmatch(rf"\d{{1,3}}([{grouping}]\d{{3}})+([^\d{grouping}]\d*)?", digits):
            raise ValueError(f"{text!r} is not a number")
        digits = digits.replace(grouping, "")
    digits = digits.replace(",", ".")
    if not _PLAIN.fullmatch(digits) or not math.isfinite(float(digits)):
        raise ValueError(f"{text!r} is not a number")
    if whole and not float(digits).is_integer():
        raise ValueError(f"{text!r} is not a whole number")
    return float(digits)
