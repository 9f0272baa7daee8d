import pytest

from kfold_np.utils.tables import format_markdown_table, format_number, format_text_table


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "-"),
        (-0.0, "0"),
        (0.123456, "0.1235"),
        (12345.6, "12,346"),
        (1.5e8, "1.5e+08"),
        ("a\nb\x1b", "a b "),
    ],
)
def test_format_number_returns_single_line_text(value, expected):
    assert format_number(value) == expected


def test_text_table_aligns_columns():
    table = format_text_table([["K", "return"], [16, 1.5]])
    assert table.splitlines() == ["K   return", "--  ------", "16  1.5"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("&copy;", r"\&copy;"),
        ("~~a~~", r"\~\~a\~\~"),
        ("$a$", r"\$a\$"),
        ("a|b", r"a\|b"),
        ("<b>", r"\<b\>"),
        ("*a* _b_ `c`", r"\*a\* \_b\_ \`c\`"),
        ("[a](b)", r"[a\](b)"),
        (r"a\b", r"a\\b"),
        ("max_kl [1, 2]", "max_kl [1, 2]"),
    ],
)
def test_markdown_table_escapes_inline_syntax(text, expected):
    assert format_markdown_table([["name"], [text]]) == f"| name |\n| --- |\n| {expected} |"
