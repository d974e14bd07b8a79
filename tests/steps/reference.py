"""Every step's rule, written plainly in float64 on the whole vocabulary. It shares no code with the package.

A cut whose result hangs on rounding raises `TooClose`, since either answer is then right.
"""

import math
from collections import Counter

import numpy as np

LARGEST = float(np.finfo(np.float32).max)


class TooClose(Exception):
    pass


def clear_of(values, edge, margin):
    gaps = np.abs(np.asarray(values) - edge)
    if (gaps < margin).any():
        raise TooClose


def rank(z):
    live = np.flatnonzero(z > -np.inf)
    return live[np.argsort(-z[live], kind="stable")]


def softmax(z):
    weights = np.exp(z - z.max())
    return weights / weights.sum()


def entropy(p):
    return -(p[p > 0] * np.log(p[p > 0])).sum()


def keep(z, ids):
    kept = np.full_like(z, -np.inf)
    kept[ids] = z[ids]
    return kept


def first(z, count, min_keep=1):
    return keep(z, rank(z)[: max(count, min_keep, 1)])


def likelier_than(z, least, min_keep):
    p = softmax(z)[z > -np.inf]
    clear_of(p, least, 1e-5 * least)
    return first(z, int((p >= least).sum()), min_keep)


def changed(z, new):
    return np.where(z > -np.inf, np.clip(new, -LARGEST, LARGEST), -np.inf)


def window_of(history, last_n):
    return history if last_n == -1 else history[len(history) - min(last_n, len(history)) :]


def top_k(z, h, top_k):
    return first(z, top_k) if top_k else z


def top_p(z, h, top_p, min_keep):
    if top_p == 1:
        return z
    cumulative = softmax(z)[rank(z)].cumsum()
    clear_of(cumulative, top_p, 2e-7)
    return first(z, int((cumulative < top_p).sum()) + 1, min_keep)


def min_p(z, h, min_p, min_keep):
    return first(z, int((z >= z.max() + math.log(min_p)).sum()), min_keep) if min_p else z


def typical_p(z, h, typ_p, min_keep):
    if typ_p == 1:
        return z
    ids, p = rank(z), softmax(z)
    surprises = z.max() - z[ids] + math.log(np.exp(z - z.max()).sum())
    distances = np.abs(surprises - entropy(p))
    order = np.argsort(distances, kind="stable")
    cumulative = p[ids[order]].cumsum()
    clear_of(cumulative, typ_p, 1e-9)
    count = max(int((cumulative <= typ_p).sum()) + 1, min_keep)
    if count < len(ids) and z[ids[order[count]]] != z[ids[order[count - 1]]]:
        clear_of(distances[order[count]], distances[order[count - 1]], 1e-12)
    return keep(z, ids[order[:count]])


def top_n_sigma(z, h, n, anchor):
    live = z[z > -np.inf]
    if not n or live.min() == live.max():
        return z
    floor = (live.max() if anchor == "max" else live.mean()) - n * live.std()
    clear_of(live, floor, 1e-9 * (1 + abs(floor)))
    return np.where(z >= floor, z, -np.inf)


def xtc(z, h, xtc_probability, xtc_threshold, min_keep):
    assert xtc_probability in (0, 1)
    ids = rank(z)
    if not xtc_probability or xtc_threshold > 0.5:
        return z
    clear_of(softmax(z)[ids], xtc_threshold, 1e-5 * xtc_threshold)
    count = int((softmax(z)[ids] >= xtc_threshold).sum())
    return keep(z, ids[count - 1 :]) if count >= 2 and len(ids) - (count - 1) >= min_keep else z


def top_a(z, h, a, min_keep):
    return likelier_than(z, a * softmax(z).max() ** 2, min_keep) if a else z


def tail_free(z, h, tfs, min_keep):
    p = softmax(z)[rank(z)]
    d = np.abs(p[:-2] - 2 * p[1:-1] + p[2:])
    if tfs == 1 or not d.any():
        return z
    clear_of(d.sum(), 0, 1e-12)
    clear_of((d / d.sum()).cumsum(), tfs, 1e-9)
    return first(z, 1 + int(((d / d.sum()).cumsum() <= tfs).sum()), min_keep)


def epsilon_cutoff(z, h, epsilon, min_keep):
    return likelier_than(z, epsilon, min_keep) if epsilon else z


def eta_cutoff(z, h, epsilon, min_keep):
    least = min(epsilon, math.sqrt(epsilon) * math.exp(-entropy(softmax(z))))
    return likelier_than(z, least, min_keep) if epsilon else z


def top_h(z, history, /, h, min_keep):
    p = softmax(z[rank(z)[:100]])
    cumulative = (-p * np.log(np.maximum(p, 1e-320))).cumsum()
    if len(p) > 1:
        clear_of(cumulative, h * cumulative[-1], 1e-9)
    return first(z, int((cumulative <= h * cumulative[-1]).sum()), min_keep)


def temperature(z, h, temperature):
    return changed(z, z / temperature) if temperature else first(z, 1)


def dynamic_temperature(z, h, /, **parameters):
    middle, delta, n = parameters["temperature"], parameters["delta"], int((z > -np.inf).sum())
    if not delta:
        return temperature(z, h, middle)
    if n == 1:
        return z
    low, high = max(0, middle - delta), middle + delta
    doubt = entropy(softmax(z)) / math.log(n)
    if low == 0:
        clear_of(doubt, 0, 1e-6)
    return temperature(z, h, low + (high - low) * doubt ** parameters["exponent"])


def smoothing(z, h, factor, curve):
    d = np.where(z > -np.inf, z - z.max(), 0)
    return (
        changed(z, z.max() - factor * d**2 * (3 - curve) / 2 + factor * d**3 * (curve - 1) / 2)
        if factor
        else z
    )


def penalties(
    z, h, penalty_repeat, penalty_last_n, penalty_freq, penalty_present, repeat_mode, include_prompt=True
):
    new = z.copy()
    for token, count in Counter(window_of(h, penalty_last_n)).items():
        ratio = penalty_repeat if repeat_mode == "once" else penalty_repeat**count
        scaled = np.clip(z[token] / ratio if z[token] > 0 else z[token] * ratio, -LARGEST, LARGEST)
        new[token] = scaled - count * penalty_freq - penalty_present
    return changed(z, new)


def repetition_penalty(z, h, penalty):
    return penalties(z, h, penalty, -1, 0, 0, "per_occurrence")


def dry(
    z, h, multiplier, base, allowed_length, penalty_last_n, seq_breakers, strict_length, include_prompt=True
):
    w = window_of(h, penalty_last_n)
    size = len(w)
    if size <= allowed_length:
        return z
    breakers = [[entry] if isinstance(entry, int) else list(entry) for entry in seq_breakers]
    found = [(at, len(b)) for at in range(size) for b in breakers if w[at : at + len(b)] == b]
    cap = size - sum(max(found)) if found else size
    longest = {}
    for j in range(1, size):
        length = 0
        while length < min(j, cap) and w[j - 1 - length] == w[size - 1 - length]:
            length += 1
        longest[w[j]] = max(longest.get(w[j], 0), length)
    new = z.copy()
    for token, length in longest.items():
        if length >= allowed_length + strict_length and [token] not in breakers:
            exponent = length - allowed_length
            if base > 1.000001:
                exponent = min(exponent, math.floor(88.7228391 / math.log(base)))
            new[token] -= multiplier * base**exponent
    return changed(z, new)


def lz_penalty(z, h, strength, window):
    w, scores = h[-window:], Counter()
    for size in (3, 4, 5) if len(h) >= 4 else ():
        for at in range(len(w) - size + 1):
            if w[at : at + size - 1] == w[-(size - 1) :]:
                scores[w[at + size - 1]] += size - 2
    new = z.copy()
    for token, score in scores.items():
        new[token] -= strength * score
    return changed(z, new)


def banning(z, tokens):
    z = z.copy()
    z[list(tokens)] = -np.inf
    return z


def no_repeat_ngram(z, h, size):
    grams = [h[at : at + size] for at in range(len(h) - size + 1)] if size else []
    return banning(z, [gram[-1] for gram in grams if gram[:-1] == h[len(h) - size + 1 :]])


def bad_words(z, h, sequences):
    endings = [list(sequence) for sequence in sequences if len(sequence) - 1 <= len(h)]
    return banning(z, [words[-1] for words in endings if h[len(h) - len(words) + 1 :] == words[:-1]])


def logit_bias(z, h, biases):
    new = z.copy()
    for token, bias in biases:
        new[token] += bias
    return banning(changed(z, new), [token for token, bias in biases if bias == -math.inf])


def shifted(logits, history, steps):
    """The logits after `steps`, or None if a ban leaves no token."""
    z = np.array(logits, np.float64)
    for step in steps:
        z = globals()[step.name](z, list(history), **dict(step))
        if z.max() == -np.inf:
            return None
    return z


def mirostat_v2_keeps(z, mu):
    return likelier_than(z, 2.0**-mu, 1)


def mirostat_v1_keeps(z, mu, m):
    leading = z[rank(z)[:m]]
    if len(leading) == 1:
        return z
    x = np.log(np.arange(2, len(leading) + 1) / np.arange(1, len(leading)))
    s = float(x @ (leading[:-1] - leading[1:]) / (x @ x))
    try:
        k = ((s - 1) * 2**mu / (1 - len(z) ** (1 - s))) ** (1 / s)
    except (ZeroDivisionError, OverflowError):
        return z
    if 1.5 < k < len(z):
        clear_of(k, round(k), 1e-7)
    return first(z, math.floor(min(k, len(z))))


def adaptive_p_logits(z, target, mean):
    d = np.abs(softmax(z) - np.clip(2 * target - mean, 0, 1)) / 0.3
    return changed(z, 5 - 10 * d**2 / (1 + d))


def draw(z, u):
    cumulative = softmax(z).cumsum()
    clear_of(cumulative, u, 3e-7)
    return int(np.flatnonzero(cumulative > u)[0])
