"""How an action's task looks in Airflow's UI."""

from airflow_sqlx.graph.model import Action
from airflow_sqlx.graph.outline import Kind, Node, Outline

COLOURS: dict[Kind, str] = {
    "table": "#d2e3fc",
    "incremental": "#ceead6",
    "view": "#e9d2fd",
    "materialized view": "#e9d2fd",
    "operation": "#feefc3",
    "assertion": "#f1f3f4",
    "source": "#cbf0f8",
    "unsupported": "#fad2cf",
}
_MARKDOWN_ESCAPES = str.maketrans({mark: f"\\{mark}" for mark in "\\`*_[]<>#|~&!$:@"})


def display_name(node: Node, outline: Outline, *, qualified: bool) -> str:
    """Return an action's display name: `table: check` for a built-in assertion, with the dataset if `qualified`."""
    target = node.canonical_target
    if node.parent in outline:
        return f"{outline[node.parent].canonical_target.name}: {target.name.rpartition('_assertions_')[2]}"
    return f"{target.dataset}.{target.name}" if qualified else target.name


def kind_label(node: Node, *, show_disabled: bool = True) -> str:
    """Return an action's kind for display, such as "Incremental, protected". A task uses it as its operator name."""
    protected = ", protected" if node.protected else ""
    disabled = ", disabled" if node.disabled and show_disabled else ""
    return node.kind.capitalize() + protected + disabled


def is_incremental_label(label: str) -> bool:
    """Return whether a label from `kind_label` is that of an incremental table."""
    return label.startswith("Incremental")


def documentation(action: Action) -> str:
    """Return a task's Markdown documentation: the action's description, target and file."""
    facts = f"{action.target}, from {action.file}"
    return as_markdown_text(f"{action.description}\n\n{facts}" if action.description else facts)


def as_markdown_text(text: str) -> str:
    """Return the text escaped so that Markdown shows it literally."""
    return text.translate(_MARKDOWN_ESCAPES)
