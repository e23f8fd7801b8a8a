"""The tuned constants of smooths and of `auto`, each with the effect that was measured.

"Error" and "CPU" are geometric means over 34 real tables of `benchmarks.automatic`, with one
constant changed. "Wide tables" are `pd_speech` and six generated ones with about as many inputs as
rows. "Evidence" is the log of a Bayes factor. A feature's "signal" is its prior variance over its
sampling variance, and a "draft" is any fit before the final ones.
"""

# Sizes, which bound a fit's time and memory

# A table of up to this many rows is its own sample.
WHOLE_ROWS = 50_000
# A longer table gives a sample of at most this many rows and values.
SAMPLE_ROWS, SAMPLE_VALUES = 32_000, 6_000_000
# XᵀWX may take this many multiplications, and have this many dense features and entries. With
# 2,600 features, the seven tables that fill the limit gain 7% in error for 2.3 times the CPU.
MAX_MULTIPLICATIONS, MAX_FEATURES, MAX_MATRIX_VALUES = 6e10, 1_600, 20_000_000
# A category with more levels keeps only its diagonal of XᵀWX, and joins no searched pair.
MAX_DENSE_LEVELS = 300
# Each tuple has an entry for terms of one, two and three inputs. They are the knots of each input,
# the most nodes if one input gets more knots, and the most nodes that the search tries.
KNOTS, FINE_NODES, MAX_SEARCHED_NODES = (64, 24, 8), (0, 1_000, 5_000), (0, 8_000, 5_000)

# Priors

# The inner line is flat over this share of the rows at each end. Without it the error is 0.3%
# higher, and 5% on Ames.
TAIL = 0.01
# After the last row, a curve in time takes the share `SETTLING` of its range to settle at the mean
# of its `RECENT` share. That serves models that get no forecast, such as classifiers.
SETTLING, RECENT = 0.03, 0.05
# Parts of each kind below share one more variance across terms. Without that shared variance, wide
# tables lose up to 25%.
SHARED_PARTS = ("line", "inner line", "rw1", "rw2", "gap", "level")
# The hyperprior on a term's own variance grows with the number of terms per row. Without it, wide
# tables lose up to 16%. Its minimum changes no error, and keeps straight effects a little
# straighter.
HYPERPRIOR_PER_TERM, MIN_HYPERPRIOR = 3, 0.03

# REML

# A fit makes this many Fellner–Schall updates. With 2 the error is 0.2% higher, for 7% less CPU.
REML_UPDATES = 4
# The updates end once the degrees of freedom change by this share. At 0.03 one table loses 8%.
SETTLED = 0.007
# The final fit is repeated while its loss falls by this share. With one fit, `Births` loses 4%.
MAX_FINAL_FITS, FINAL_GAIN = 6, 0.02
# A classifier's row has at least this share of the mean curvature. Without it, an input that
# determines the class of its rows is dropped.
MIN_CURVATURE = 0.02
# Under a robust loss, a row counts at most this many dispersions in the loss that is left. Without
# it, wild targets end the search early, and the error is seven times as large.
OUTLYING_LOSS = 25

# Truncation

# A feature is computed if its prior variance is this share of its sampling variance. At 0.2 the
# error is 0.4% higher, and 12% on one table, for 19% less CPU.
MIN_SIGNAL = 0.08
# An interaction's feature also needs a signal of at least rows/ROWS_PER_PAIR_SIGNAL, which saves 7%
# of the CPU and changes no error.
ROWS_PER_PAIR_SIGNAL = 40_000
# A draft has this share of the features. At 0.7 it takes 10% more CPU than at 0.4, and only the
# tables that fill the limit gain.
DRAFT_SHARE = 0.55
# A draft discounts its signals, and so has fewer features. At 0.2 the error is 0.3% higher, and 12%
# on one table.
DRAFT_SIGNAL_FACTOR = 0.5
# A new term's signals are raised, as REML has not yet fitted its variances. At 1 the error is 0.5%
# higher, and 12% on one table.
NEW_TERM_FACTOR = 3
# A line's signal is multiplied by LINE_FACTOR·terms/rows, if that is above 1. Without that boost,
# wide tables lose up to 20%.
LINE_FACTOR = 10
# A monotone term keeps features down to MIN_MONOTONE_SIGNAL. `stages._coarse_fit` has
# COARSE_FEATURES features, and takes the rows to contradict the constraints if the active ones are
# at least CONTRADICTED_SHARE of that number.
MIN_MONOTONE_SIGNAL, COARSE_FEATURES, CONTRADICTED_SHARE = 0.003, 300, 0.2

# The search

# The search adds terms in a few rounds. With 2 rounds, one table loses 12%.
ROUNDS, TERMS_PER_ROUND = 4, 12
# A round that lowers the loss by less than this share is the last. At 0.06, Ames loses 4%.
MIN_ROUND_GAIN = 0.025
# All pairs of this many leading inputs are screened. With 12, one table loses 6%. With 25, the
# error is the same for about a tenth more CPU.
PAIRED_INPUTS = 16
# The best pairs from `product_pairs` are screened too. Without them, a pair of inputs that do
# nothing alone is not found.
MAX_PRODUCT_PAIRS = 25
# Each of the 8 best pairs is tried with each of the 10 leading inputs as a third. Without triples
# the error is 0.9% higher, and 19% on one table, for 18% less CPU.
EXTENDED_PAIRS, THIRD_INPUTS = 8, 10
# A label is tried as a category if it has this many values. A curve can follow fewer.
MIN_CODES = 9
# A candidate needs this evidence in the score test. At 1.5 three tables lose 3 to 4%.
TO_ENTER = 0.2
# A candidate also needs this share of the log likelihood that is left, which costs under 0.1% in
# error. That keeps a long table from getting many terms that are certain but tiny.
WORTHWHILE = 1e-4
# A term that the search found stays if its evidence is at least FOUND_TO_STAY +
# MULTIPLICITY·log(candidates). With 2.5 and 0.5 the error is 0.2% lower, but generated tables get
# false pairs.
FOUND_TO_STAY, MULTIPLICITY = 3.5, 0.7
# An input stays with this evidence.
INPUT_TO_STAY = 0.5
# An input also needs INPUT_LOSS_SHARE/inputs of the log likelihood that is left, up to
# STRONG_EVIDENCE. Without that rule, the error is the same, with 8% more terms.
INPUT_LOSS_SHARE, STRONG_EVIDENCE = 0.04, 3.0
# If the weak inputs matter together, the bar falls by ROWS_TO_PROVE·inputs/rows. Without that
# allowance, `pd_speech` loses 6%.
ROWS_TO_PROVE = 20

# Groups, measured on 25 tables that were split by group

# Groups are dealt into this many batches and folds. With 32 and 5 the error is no lower.
GROUP_BATCHES, GROUP_FOLDS = 16, 3
# A straight line takes this power of its design effect. With the whole effect the error is 2%
# higher, and a strong input can be lost when there are only three groups.
LINE_DESIGN_POWER = 0.5
# A found term needs this many times the usual evidence, as its design effect is only an estimate.
# The error is 0.2% higher than with 1, but chance pairs no longer double it on a generated table.
GROUP_CAUTION = 2
