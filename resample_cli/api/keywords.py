"""Rewrite the flags in a message as Python keywords."""

import re
from functools import lru_cache

_KEYWORD_BY_SHORT_FLAG = {"-k": "folds", "-B": "replicates", "-o": "output"}
# Quoted text is the user's, and is matched only to be skipped. A flag's value is quoted, numeric, `.` or `,`.
_FLAG_PATTERN = re.compile(
    r"""(?P<quoted>(?<![\w'])'.*?'(?!\w))
      | (?<![^\s(`])(?P<flag>--[a-z][a-z-]*|-[kBo](?!\w))
        (?:\ (?P<value>'[^']*'|[.,](?=\ |$)|\d+(?:(?:\.\.|[.,])\d+)*(?:\.\.(?=\s))?))?""",
    re.VERBOSE,
)
# After these keywords, a bare word is a value too, unless it is a verb or conjunction that continues the sentence.
_CHOICE_VALUE_PATTERN = re.compile(
    r"`(model|metric|stat|ci|rng|format|weight_type)` "
    r"(?!(?:is|can|must|and|or|needs|takes|has|to)\b)(\w+(?:-\w+)*(?::[\w.]*\w)?)"
)
# The column name or `auto` in the advice of the checks for dependent rows.
_ADVICE_VALUE_PATTERN = re.compile(r"`(group|time|block)` (auto\b|\S+(?=, or `iid`))")


@lru_cache(256)  # the commands share most of their options' help
def replace_flags_with_keywords(message: str) -> str:
    """Return `message` for a Python caller: "-k 5" becomes "`folds=5`", and "--iid" becomes "`iid=True`"."""
    rewritten = _CHOICE_VALUE_PATTERN.sub(r'`\1="\2"`', _FLAG_PATTERN.sub(_format_keyword, message))
    return _ADVICE_VALUE_PATTERN.sub(r'`\1="\2"`', rewritten).replace("`iid`", "`iid=True`")


def _format_keyword(match: re.Match[str]) -> str:
    if match["quoted"]:
        return match[0]
    keyword, value = _KEYWORD_BY_SHORT_FLAG.get(match["flag"], match["flag"][2:].replace("-", "_")), match["value"]
    if value is None:
        return f"`{keyword}`"
    is_literal = value.startswith("'") or re.fullmatch(r"\d+(\.\d+)?", value)
    return f"`{keyword}={value}`" if is_literal else f'`{keyword}="{value}"`'
