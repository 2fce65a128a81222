"""No code page can be told for sure, so letters that matter are either proven or asked about."""

import numpy as np
import pytest

from gradcore import DataError
from tests.tabular.samples import feature, said, with_column

PLACES = {
    "cp1252": ["Besançon", "Århus"],
    "cp1250": ["Győr", "Płock"],
    "cp1251": ["Тула", "Омск"],
    "cp1253": ["Χανιά", "Λαμία"],
    "cp1254": ["Iğdır", "Uşak"],
    "cp932": ["名古屋", "札幌"],
    "gb18030": ["成都", "杭州"],
    "cp949": ["부산", "대전"],
}
every_page = pytest.mark.parametrize("page", PLACES)


@pytest.mark.parametrize("word", ["Été", "Öl", "é", "£", *(places[0] for places in PLACES.values())])
def test_valid_utf8_is_utf8(read, word):
    assert word in read.train(with_column(word, "other"), "a").problem.labels[0].classes


@every_page
def test_a_class_is_never_a_guess(read, page):
    content = with_column(*PLACES[page]).encode(page)
    with pytest.raises(DataError, match=f"'{PLACES[page][0]}' in {page}.*--encoding"):
        read.train(content, "a")
    assert set(read.train(content, "a", encoding=page).problem.labels[0].classes) == set(PLACES[page])


def test_an_id_is_never_a_guess(read):
    content = with_column(*(f"Győr{n}" for n in range(30))).encode("cp1250")
    with pytest.raises(DataError, match="--encoding"):
        read.predict(read.train(content), content)
    assert read.predict(read.train(content, encoding="cp1250"), content).names["a"][0] == "Győr0"


@every_page
def test_levels_are_known_however_either_file_is_encoded(read, page):
    text = with_column(*PLACES[page])
    for content, options in [(text, {}), (text.encode(page), {}), (text.encode(page), {"encoding": page})]:
        data = read.train(content, **options)
        unicode, legacy = (read.predict(data, asked).inputs for asked in (text, text.encode(page)))
        np.testing.assert_array_equal(unicode, legacy)
        assert set(legacy[:, -1]) == {1, 2}


def test_a_level_that_a_guess_may_have_made_unknown_is_asked_about(read):
    with pytest.raises(DataError, match="'Płock' in cp1250"):
        read.predict(read.train(with_column("Oslo", "Bonn")), "a,b\nPłock,1".encode("cp1250"))


@pytest.mark.parametrize(("page", "name"), [("cp1251", "город"), ("cp932", "都市"), ("cp949", "도시")])
def test_the_targets_name_proves_another_script(read, page, name):
    data = read.train(with_column(*PLACES[page], name=name).encode(page), name)
    assert set(data.problem.labels[0].classes) == set(PLACES[page])


def test_months_in_a_code_page_are_asked_about(read):
    with pytest.raises(DataError, match="'1 мая 2024' in cp1251"):
        read.train(with_column(*(f"{day} мая 2024" for day in range(1, 31))).encode("cp1251"))


@pytest.mark.parametrize(("encoding", "words"), [("utf-16", ["Тула", "Львов"]), ("cp932", ["ポ表", "ソ"])])
def test_a_letters_bytes_are_not_taken_for_marks(read, encoding, words):
    data = read.train(
        with_column(*words, name="ポ" if encoding == "cp932" else "a", sep="\t").encode(encoding), encoding=encoding
    )
    assert set(data.problem.encoder.features[-1].levels) == set(words)


def test_a_stray_byte_does_not_spoil_utf8(read):
    data = read.train(with_column("Århus", "Győr").encode() + b"Le\xf3n,1,2\n" * 2)
    assert {"Århus", "Győr"} < set(feature(data, "a").levels)
    assert "2 bytes, first 0xf3 in line 32" in said(data)
