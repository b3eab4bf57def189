def section(title, introduction, columns, rows):
    """A heading, a line of text and a table."""
    lines = [_row(columns), "|---" * len(columns) + "|", *map(_row, rows)]
    return "\n".join([f"## {title}\n", f"{introduction}\n", *lines, ""])


def _row(cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
