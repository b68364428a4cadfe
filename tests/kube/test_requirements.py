import pytest
from hypothesis import given
from hypothesis import strategies as st

from zonal_ri import InputError
from zonal_ri.kube import quantities
from zonal_ri.kube.requirements import Requirement, Requirements

VALUES = ["", "a", "b", *map(str, range(6))]
PROBES = [None, "unlisted", "-7", "99", *VALUES]
MEANINGS = {
    "In": lambda value, listed: value in listed,
    "NotIn": lambda value, listed: value not in listed,
    "Exists": lambda value, listed: value is not None,
    "DoesNotExist": lambda value, listed: value is None,
    "Gt": lambda value, listed: number(value) > int(listed[0]),
    "Lt": lambda value, listed: number(value) < int(listed[0]),
    "Gte": lambda value, listed: number(value) >= int(listed[0]),
    "Lte": lambda value, listed: number(value) <= int(listed[0]),
}
terms = st.one_of(
    st.tuples(st.sampled_from(["In", "NotIn"]), st.lists(st.sampled_from(VALUES), min_size=1)),
    st.tuples(st.sampled_from(["Exists", "DoesNotExist"]), st.just([])),
    st.tuples(st.sampled_from(["Gt", "Lt", "Gte", "Lte"]), st.integers(0, 5).map(lambda n: [str(n)])),
)
requirements = terms.map(lambda term: Requirement.of("k", *term))


def number(value):
    return int(value) if value and value.lstrip("-").isdigit() else float("nan")


@given(st.lists(terms, min_size=1, max_size=5))
def test_an_intersection_admits_what_every_term_admits(listed):
    whole = Requirements(Requirement.of("k", *term) for term in listed)["k"]
    admitted = [v for v in PROBES if all(MEANINGS[operator](v, values) for operator, values in listed)]
    assert list(filter(whole.admits, PROBES)) == admitted
    assert whole.satisfiable or not admitted


@given(requirements, requirements, requirements)
def test_intersection_commutes_associates_and_is_idempotent(a, b, c):
    assert a & b == b & a
    assert (a & b) & c == a & (b & c)
    assert a & a == a


def test_other_spellings_of_a_key_intersect_with_it():
    both = Requirements(
        [
            Requirement.of("eks.amazonaws.com/instance-generation", "Gt", ["4"]),
            Requirement.of("karpenter.k8s.aws/instance-generation", "Lt", ["5"]),
            Requirement.of("beta.kubernetes.io/arch", "In", ["arm64", "amd64"], min_values=2),
            Requirement.of("kubernetes.io/arch", "Exists"),
        ]
    )
    assert [(r.satisfiable, r.min_values) for r in both.values()] == [(False, 0), (True, 2)]


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [
        ("100m", 100),
        ("0.1", 100),
        (".5", 500),
        ("+2.", 2000),
        ("1e3", 10**6),
        ("1E3", 10**6),
        ("12e-1", 1200),
        ("1E", 10**21),
        ("1.5Gi", 3 * 2**29 * 1000),
        ("1Ki", 1024_000),
        ("129M", 129 * 10**9),
        ("2k", 2 * 10**6),
        ("1500u", 2),
        ("1n", 1),
        ("-0", 0),
    ],
)
def test_every_quantity_spelling(text, thousandths):
    assert quantities.parse(text) == thousandths
    assert quantities.parse(quantities.spell("memory", thousandths)) == thousandths


@pytest.mark.parametrize(
    "text", ["", "1GB", "1K", "1ki", "1 Gi", "Gi", "-1", "1e999999999", "NaN", "1_0", "1e3Mi"]
)
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(InputError, match=r"quantity|negative"):
        quantities.parse(text)
