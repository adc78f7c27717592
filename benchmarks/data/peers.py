"""How other programs did on the CASMI challenges, from the results that are stored beside them."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rdkit import Chem, rdBase

from benchmarks.data.casmi import CASMI_DIRECTORY, parse_challenge_number, read_metfrag_rows
from sparc_jax.data.record import Record

TOPS = (1, 5)
PEERS = {"Chance": "chance", "MetFrag": "metfrag", "CFM-ID": "cfmid", "SIRIUS": "sirius", "MS-FINDER": "msfinder"}
COLUMNS = ("query", *(f"{peer}_at_{top}" for peer in PEERS.values() for top in TOPS))


def build_peer_rows(checkout: Path, challenges: Sequence[Record]) -> Iterator[list[object]]:
    """Each challenge's row under `COLUMNS`. SIRIUS and MS-FINDER searched their own databases, and left only ranks."""
    with (checkout / CASMI_DIRECTORY / "ranking_result.csv").open(encoding="utf-8", newline="") as file:
        stored = {row["Challenge"]: row for row in csv.DictReader(file)}
    for challenge in challenges:
        ranks = stored[f"challenge_{parse_challenge_number(challenge.id)}"]
        truth = ranks["True Inchikey2D"]
        metfrag = [(row["InChIKey1"], float(row["Score"])) for row in read_metfrag_rows(checkout, challenge.id)]
        others = [float(ranks[f"{name} Ranking"] or "inf") for name in ("SIRIUS", "MSFinder")]
        hits = _compute_hit_probabilities(truth, [(skeleton, 0) for skeleton, _ in metfrag])
        hits += _compute_hit_probabilities(truth, metfrag) + _compute_hit_probabilities(
            truth, _read_cfmid_scores(checkout, challenge)
        )
        hits += [float(rank <= top) for rank in others for top in TOPS]
        yield [challenge.id, *hits]


def _read_cfmid_scores(checkout: Path, challenge: Record) -> Iterator[tuple[str, float]]:
    mode = "pos" if challenge.ion.adduct.charge > 0 else "neg"
    path = checkout / CASMI_DIRECTORY / "cfmid_1" / mode / f"results{parse_challenge_number(challenge.id)}.txt"
    with rdBase.BlockLogs():
        for line in path.read_text(encoding="utf-8").splitlines():
            _, score, _, smiles = line.split()
            yield Chem.MolToInchiKey(Chem.MolFromSmiles(smiles))[:14], float(score)


def _compute_hit_probabilities(truth: str, scored: Iterable[tuple[str, float]]) -> list[float]:
    """The chance that the truth is among the best of each of `TOPS`, if ties are broken at random."""
    best = dict(sorted(scored))
    if truth not in best:
        return [0.0] * len(TOPS)
    better = sum(score > best[truth] for score in best.values())
    tied = sum(score == best[truth] for score in best.values())
    return [min(max((top - better) / tied, 0.0), 1.0) for top in TOPS]
