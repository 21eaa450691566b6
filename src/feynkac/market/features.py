"""The features that make an option another product, with the words by which tables state them."""

from dataclasses import dataclass

_NEVER = "(?!)"


@dataclass(frozen=True)
class Feature:
    """Something that a model does not price. Patterns are for whole words, as `words_of` spells them."""

    name: str
    words: str
    """What names it in a cell."""
    labels: str = _NEVER
    """What names a column that states it, unless the column is empty or says no."""
    allowed: tuple[str, ...] = ()
    """What such a column may hold all the same."""


_OFTEN = r"(semi |bi )?(daily|weekly|monthly|quarterly|annual(ly)?|yearly)|discrete(ly)?"
_KNOCK = r"knock(ed)? ?(in|out)|(up|down) ?(and )?(in|out)|k[io]|r ?k[io]|[de]k[io]|[ud]a?[io][cp]|[cp][ud][io]"
_WATCHING = r"monitor(ing|ed)?|obs|observ(ations?|ed)|sampling|freq(uency)?|schedule"
_AVERAGE_OF = r"(averag(e|ing)|avg|asian)"
_COUNT = r"(n|no|nr|num|number( of)?) (avgs?|averages?|averaging)|(avg|average|averaging) (points|count)"
_PAST = r"so far|start|begin|from|end|to date|accrued|running|past|reali[sz]ed|current|window|period|dates?|days"

EARLY_EXERCISE = Feature(
    "early exercise",
    r"american[ao]?|amer|amerikanisch|am[eé]ricaine?"
    r"|bermud(an|a|ian)|early exercise|callable|puttable|cancell?able",
    r"^(is )?(american|amer|bermud(an|a)|callable)( (style|exercise|flag|option|dates))?$|early ex\w*"
    r"|exercise (dates|freq(uency)?|schedule|start|from|window|period)|(first|earliest) exercise",
)
OTHER_PAYOFF = Feature(
    "another payoff",
    r"(?<!western )digital|digi|binary|(cash|asset|all) ?or ?nothing"
    r"|(one|no|double) ?touch|dnt|look ?back|cliquet|ratchet|chooser"
    r"|auto ?call\w*|compound|quanto|compo|forward ?start(ing)?|fwd ?start|straddle|strangle|butterfly|condor|collar"
    r"|(call|put|bull|bear|calendar) ?spread|spread (call|put|option)|risk ?reversal|parisian|(floating|average) strike"
    r"|accumulator|decumulator|range accrual|snowball|phoenix|tarf|tarn|capped|(power|gap|exchange) (call|put|option)"
    r"|(var|variance|vol|volatility) ?swap|swaption|best ?of|rainbow|exotic",
    r"digital|binary|look ?back|cliquet|auto ?call\w*|quanto|^(cash |fixed )?pay ?out( amount)?$"
    r"|cash (payoff|rebate|amount)"
    r"|^(cap|floor)( level| strike| price)?$|^(strike|k) ?2$|(second|upper|lower|high|low) strike|strike (date|reset)"
    r"|strike (upper|lower|high|low)|(forward|fwd) start|floating strike|^coupon",
)
FLOATING_STRIKE = Feature(
    "a strike that is not fixed", _NEVER, r"^strike (type|style)$", ("fixed", "absolute", "atm", "itm", "otm")
)
NO_OPTION = Feature("no option", r"^(forward|futures?|swap|bond|cfd)$")

BARRIER = Feature(
    "a barrier",
    rf"barri[eè]re?s?|{_KNOCK}|turbo|[du] ?[io] (call|put)",
    rf"barri[eè]r\w*|knock\w*|{_KNOCK}|trigger|touch|^rebate|^(in|out) (level|price)",
)
AVERAGE = Feature(
    "an average",
    r"asian|averaging|(average|avg) (rate|price) (call|put|option)|a[pr]o|arithmetic|geometric",
    rf"^(is )?(average|asian)$|is avg|averaging|{_COUNT}"
    rf"|{_AVERAGE_OF} (type|style|method|flag|freq\w*|{_PAST})|(running|accrued) average"
    r"|fixings|fixing (freq\w*|dates|count|schedule|interval)|(first|n|num|number of) fixing|observations"
    r"|(observation|obs|sampling) (freq\w*|dates)",
)
BASKET = Feature("a basket", r"basket", r"^(is )?basket$")
WORST_OF = Feature("the worst of several assets", r"worst ?of|wo", r"worst ?of")
SECOND_ASSET = Feature("a second asset", _NEVER, r"^(spot|underlying|asset) 2$")
VANILLA = Feature("a vanilla option", r"vanilla")

# What the Asian model lacks.
OTHER_AVERAGE = Feature(
    "another average",
    r"geo(metric)?|harmonic",
    rf"^{_AVERAGE_OF}( ?(type|method|style))?$",
    ("arithmetic", "continuous"),
)
BEGUN_AVERAGE = Feature(
    "an average that has begun, other than by average_so_far with past_fixings or elapsed",
    r"seasoned|asian (tail|in|out)",
    rf"(first|last|past|known) fixings?|({_AVERAGE_OF}|fixings?) ({_PAST})|({_PAST}) {_AVERAGE_OF}",
)
DISCRETE_FIXINGS = Feature(
    "discrete fixings, other than by fixings or fixing_frequency",
    rf"{_OFTEN}|\d+ (fixings|observations)",
    rf"fixings?|resets?|{_COUNT}|{_WATCHING}",
    ("continuous", "cont"),
)
OTHER_FIXINGS = Feature(DISCRETE_FIXINGS.name, _NEVER, DISCRETE_FIXINGS.labels, DISCRETE_FIXINGS.allowed)

# What the American model lacks.
NO_EARLY_EXERCISE = Feature(
    "exercise on dates only",
    r"europe(an|o|a)|europ[eé]enne|europ[aä]isch|bermud(an|a|ian)|callable|puttable|cancell?able",
    r"^(is )?(european|bermud(an|a)|callable)( (style|exercise|flag|option|dates))?$"
    r"|exercise (dates|freq(uency)?|schedule|start|from|window|period)|(first|earliest) exercise",
)

# What the autocallable lacks.
OTHER_NOTE = Feature(
    "a note with other terms than its problem's constants",
    r"memory|snowball|step ?down|best ?of|issuer callable",
    r"memory|snowball|step ?down|barri[eè]r\w*|trigger|threshold|knock\w*|^k[io]\b|^strike|protection|participation"
    r"|non ?call|no ?call|first (auto ?)?call|auto ?call level",
)
OTHER_DATES = Feature("other dates than its problem's dates_per_year", _NEVER, _WATCHING)

# What the barrier model lacks.
DISCRETE_WATCHING = Feature(
    "a barrier that is not watched continuously",
    rf"{_OFTEN}|(european|window|partial|soft) (barrier|knock ?(in|out)|k[io])|ek[io]"
    r"|(observed|monitored|watched) (only )?at (expiry|maturity)( only)?",
    rf"fixings?|{_WATCHING}|(barrier|knock ?(in|out)|k[io]) (style|exercise)",
    ("continuous", "cont", "american"),
)
PAST_HIT = Feature(
    "a barrier that was hit before, other than by barrier_hit",
    r"knocked( ?(in|out))?|(barrier )?(hit|touched|breached|triggered|crossed|activated)",
    r"knocked\w*|is (in|out)|hit|touched|breach(ed)?|triggered|crossed|activated"
    r"|(barrier|knock\w*|k[io]) (status|state|event)",
    ("false", "alive", "live", "active", "open", "pending", "intact", "untouched"),
)
OTHER_BARRIER = Feature(
    "a second or a passing barrier",
    r"double (barrier|knock ?(in|out)|k[io])|dk[io]|kiko",
    r"(upper|lower|second|double|high|low|up|down) barrier|barrier (2|upper|lower|high|low|up|down|shift)|^k[io]"
    r"|knock ?(in|out)|(barrier|window) (start|end|from|to|until|window|dates?)",
)
REBATE_TIMING = Feature("a rebate with its own timing", _NEVER, r"rebate (at|paid|payment|timing|time|type|when)")

NOT_EUROPEAN = (EARLY_EXERCISE, OTHER_PAYOFF, FLOATING_STRIKE, NO_OPTION)
NOT_ONE_ASSET = (BASKET, WORST_OF, SECOND_ASSET)
NOT_VANILLA = (*NOT_EUROPEAN, *NOT_ONE_ASSET, BARRIER, AVERAGE)
NOT_AMERICAN = (NO_EARLY_EXERCISE, *NOT_VANILLA[1:])
EVERY = (
    *NOT_VANILLA,
    *(VANILLA, OTHER_AVERAGE, BEGUN_AVERAGE, DISCRETE_FIXINGS, DISCRETE_WATCHING, PAST_HIT, OTHER_BARRIER),
)
