"""The Python reference, from `dbos_pg.__all__`."""

import ast
import dataclasses
import inspect
import re
import textwrap
import typing

import dbos_pg as dbos
from tests.docs.reference.markdown import section

INTRODUCTION = """\
# Python reference

<!-- Written by `make docs`, from the signatures and docstrings. -->

These are the names of `import dbos_pg as dbos`. A call marked † has an awaitable twin that ends in
`_async` and takes the same arguments. Durations are seconds or a `timedelta`. The package is typed,
so your editor shows each parameter's type.
"""
# The page that explains what a module defines.
TOPICS = {
    "children.md": ("joining", "racing"),
    "deploys.md": ("patching",),
    "long-lived.md": ("continuing", "requests"),
    "management.md": ("listing", "managing"),
    "queues.md": ("enqueueing", "queues"),
    "schedules.md": ("schedules",),
    "steps.md": ("progress",),
    "waiting.md": ("in_workflow", "messaging", "events_and_streams", "waiting"),
    "protocol.md": ("external",),
    "workflows.md": ("current", "time_and_random", "step", "transaction", "workflow"),
}
CLASSES = {
    dbos.DBOS: (
        "See [Workers](workers.md). `@app.workflow` is `@dbos.workflow` followed by `register`."
    ),
    dbos.Client: "See [Queues](queues.md#enqueueing).",
    dbos.Workflow: "See [Starting](workflows.md#starting).",
    dbos.WorkflowHandle: "Its `workflow_id` is the id. See [Outcomes](workflows.md#outcomes).",
    dbos.StepHandle: "From `step.start(...)`. See [Side by side](workflows.md#steps-side-by-side).",
    dbos.StepFunction: "What `@step` and `@transaction` give. It is called as the function is.",
    dbos.OpenTransaction: (
        "From `current_transaction`. "
        "See [Your own connection](middleware.md#transactions-on-your-own-connection)."
    ),
    dbos.Request: "From `recv_request`. See [Ask and reply](long-lived.md#ask-and-reply).",
    dbos.CancellationToken: "See [Cancellation](workflows.md#step-timeouts-and-cancellation).",
    dbos.Middleware: "See [Middleware](middleware.md).",
    dbos.ConnectionSource: "See [Another framework](django.md#another-framework).",
    dbos.Serializer: "For your own format. See [Other formats](payloads.md#other-formats).",
}
CONSTRUCTED_BY_USERS = (dbos.DBOS, dbos.Client)
CONSTANTS = {"INHERIT": "The default `timeout` of a start: the parent's deadline, if it has one."}
CALL, CALL_AND_TOPIC = ("Call", "Does"), ("Call", "Does", "See")


def render():
    public = {name: getattr(dbos, name) for name in dbos.__all__}
    functions = {name: each for name, each in public.items() if inspect.isfunction(each)}
    errors = {name: each for name, each in public.items() if _is_error(each)}
    values = [
        _value_row(name, each)
        for name, each in public.items()
        if name not in functions | errors and each not in CLASSES
    ]
    shared = dict(sorted(_members(dbos.DBOS).items() & _members(dbos.Client).items()))
    return "\n".join([
        INTRODUCTION,
        section("Functions", "Decorators also work bare.", CALL_AND_TOPIC, _by_topic(functions)),
        *(_class_section(kind, shared) for kind in CONSTRUCTED_BY_USERS),
        section("DBOS and Client", "Both have these methods.", CALL_AND_TOPIC, _by_topic(shared)),
        *(_class_section(kind, {}) for kind in CLASSES if kind not in CONSTRUCTED_BY_USERS),
        section("Values", "Rows mirror the [views](sql.md#views).", ("Name", "Is"), values),
        section(
            "Errors",
            "See [Payloads](payloads.md#errors) for how your own errors come back.",
            ("Error", "Is a", "Means"),
            [_error_row(name, error) for name, error in errors.items()],
        ),
    ])  # fmt: skip


def _is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def _members(kind):
    return {
        name: member
        for name, member in inspect.getmembers(kind)
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    }


def _class_section(kind, shared):
    own = {name: member for name, member in _members(kind).items() if name not in shared}
    rows = [_call_row(name, own) for name in _without_twins(own)]
    if kind in CONSTRUCTED_BY_USERS:
        rows.insert(0, (f"`{kind.__name__}({_parameters(kind.__init__)})`", _docstring(kind)))
    return section(kind.__name__, CLASSES[kind], CALL, rows)


def _by_topic(functions):
    rows = [
        (*_call_row(name, functions), _topic(functions[name])) for name in _without_twins(functions)
    ]
    return sorted(rows, key=lambda row: row[-1])


def _without_twins(functions):
    twins = {f"{name}_async" for name in functions}
    return [name for name in functions if name not in twins]


def _topic(function):
    module = function.__module__.rpartition(".")[2]
    pages = (page for page, modules in TOPICS.items() if module in modules)
    return ", ".join(f"[{page.removesuffix('.md').capitalize()}]({page})" for page in pages)


def _call_row(name, functions):
    function = functions[name]
    if isinstance(function, property):
        return f"`{name}`", _docstring(function)
    twin = " †" if f"{name}_async" in functions else ""
    return f"`{name}({_parameters(function)})`{_returns(function)}{twin}", _docstring(function)


def _value_row(name, value):
    if not inspect.isclass(value):
        return f"`{name}`", CONSTANTS[name]
    is_dataclass = dataclasses.is_dataclass(value)
    fields = [field.name for field in dataclasses.fields(value)] if is_dataclass else value._fields
    # Python makes up a docstring of this shape for a record that has none.
    is_made_up = value.__doc__.startswith(f"{name}(")
    return f"`{name}({', '.join(fields)})`", "" if is_made_up else _docstring(value)


def _error_row(name, error):
    bases = ", ".join(f"`{base.__name__}`" for base in error.__bases__)
    return f"`{name}`", bases, _docstring(error)


def _docstring(value):
    return inspect.getdoc(value) or ""


def _parameters(function):
    """Names and defaults, with a `**options` spelled out as the keywords that it takes."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            keys = typing.get_args(each.annotation)[0].__annotations__
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=...) for key in keys]
        elif each.name != "self":
            parameters.append(each.replace(annotation=each.empty))
    return str(inspect.Signature(parameters))[1:-1].replace("Ellipsis", "…")


def _returns(function):
    """As the source spells it, since Python's own rendering differs between versions."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    text = re.sub(
        r"^(?:Operation\[|Coroutine\[Any, Any, )(.*)\]$", r"\1", ast.unparse(definition.returns)
    )
    text = re.sub(r"\b_\w+\.", "", text)
    text = {"Outcomes": "dict", "StreamReader": "Iterator[StreamValue]"}.get(text, text)
    return "" if text in ("None", "Any") else f" → `{text}`"
