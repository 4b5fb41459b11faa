"""DNA sequences as a kind of item. Importing this file is all that a job needs to read them."""

import re
from collections import Counter
from itertools import product

import unsupervised_core as uc


def reverse_complement(sequence):
    """The same molecule, read from its other strand."""
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def kmers(sequence, k=4):
    """Count the stretches of k bases, in a way that does not depend on the strand."""
    found = (sequence[start : start + k] for start in range(len(sequence) - k + 1))
    return Counter(min(kmer, reverse_complement(kmer)) for kmer in found)


class KmerEncoder:
    modalities = ("dna",)
    fingerprint = "4-mers"

    def encode(self, batch):
        alphabet = ["".join(bases) for bases in product("ACGT", repeat=4)]
        return [[counts[kmer] for kmer in alphabet] for counts in map(kmers, batch)]


@uc.register_modality
class Dna(uc.Modality):
    name = "dna"
    noun = "sequence"

    @classmethod
    def recognizes(cls, column, cells):
        return all(re.fullmatch("(?i)[ACGT ]{20,}", str(cell)) for cell in cells[:10].to_pylist())

    def normalize(self, cell):
        return cell.upper().replace(" ", "")

    def fault(self, content):
        return None if re.fullmatch("[ACGT]+", content) else "the sequence has unknown bases"

    def default_encoder(self):
        return KmerEncoder()

    def previews(self, rows):
        return [f"{it[:12]}… ({len(it)} bases)" for it in rows["content"].to_pylist()]

    def are_copies(self, kept, other):
        return other == reverse_complement(kept)

    def traits(self, clusters):
        totals = [sum(map(kmers, members.to_pylist()), Counter()) for members in clusters]
        return [[uc.Trait(kmer, count) for kmer, count in it.most_common(1)] for it in totals]
