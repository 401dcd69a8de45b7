"""Units, currencies and percent signs, and when two spellings mean one of them."""

import re
import unicodedata

CURRENCIES = r"\p{Sc}|\b(usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|czk|brl)\b"
_SIGNS = {"usd": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
# Milli is not mega, and a bit is no byte. Elsewhere, as in KG, capitals mean nothing.
_CASED = re.compile(
    r"[mp](wh?|va?|ah?|j|nm?|pa|hz|s|m|g|t|ω|ohm|ev|bq|sv)|[kmgt]i?b(it|ps)?", re.IGNORECASE
)


def key(unit: str) -> str:
    """What two spellings of a unit have in common."""
    parts = re.sub(r"\bM[Ll]\b", "megalitre", unicodedata.normalize("NFKC", unit)).split("/")
    return "/".join(
        part if is_cased(part) else _SIGNS.get(part.casefold(), part.casefold()) for part in parts
    )


def is_cased(unit: str) -> bool:
    return bool(_CASED.fullmatch(unit))


def is_currency(unit: str) -> bool:
    return len(sign := key(unit)) == 1 and unicodedata.category(sign) == "Sc"


def in_name(name: str) -> list[str]:
    """The words after the first of a column's name, such as the kg of "load (kg)", as keys."""
    return list(map(key, re.findall(r"[^\s_,()\[\]]+", name)[1:]))
