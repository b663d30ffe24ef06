"""Labelled dcc inputs. create_form completes their ids with the form's name."""

from collections.abc import Mapping, Sequence
from typing import Any

from dash import dcc, html

from trajecta_dashboard.components.content import Content, create_div, flatten_content, iterate_components

MIN_SEARCHABLE_OPTIONS = 12


def _create_field(
    element: Any, name: str, label: str, control: Any, hint: Content, *, required: bool = False, class_name: str = ""
) -> Any:
    caption = html.Span(
        [label, html.Span(" (required)", className="required")] if required else label, className="label"
    )
    return element(
        flatten_content(caption, control, hint and html.Span(flatten_content(hint), className="hint")),
        id={"label": name},
        className=f"field {class_name}",
        disable_n_clicks=True,
        **{"data-name": name, "data-label": label, "data-required": required},
    )


def _list_options(options: Mapping[Any, str]) -> Any:
    return [{"value": value, "label": label} for value, label in options.items()]


def create_text_field(name: str, label: str, value: object = None, hint: Content = None, **props: Any) -> html.Label:
    """props go to dcc.Input: type ("date", "password", "search", "file"), required, maxLength, inputMode and so on.

    For a number use inputMode="decimal" and Submission.parse_number, which reads a decimal comma.
    """
    control = dcc.Input(id={"field": name}, name=name, value="" if value is None else str(value), **props)
    return _create_field(html.Label, name, label, control, hint, required=props.get("required", False))


def create_text_area(name: str, label: str, value: str | None = None, hint: Content = None, **props: Any) -> html.Label:
    control = dcc.Textarea(id={"field": name}, value=value or "", className="", **props)
    return _create_field(html.Label, name, label, control, hint, required=props.get("required", False))


def create_dropdown(
    name: str,
    label: str,
    options: Mapping[Any, str],
    value: Any = None,
    hint: Content = None,
    *,
    required: bool = False,
    hide_label: bool = False,
) -> html.Div:
    """options maps values to labels. If value is not among them, the first option is selected."""
    control = dcc.Dropdown(
        id={"field": name},
        options=_list_options(options),
        value=value if value in options else next(iter(options), None),
        clearable=False,
        searchable=len(options) >= MIN_SEARCHABLE_OPTIONS,
        maxHeight=320,
    )
    return _create_field(html.Div, name, label, control, hint, required=required, class_name="no-label" * hide_label)


def create_radio_items(
    name: str,
    label: str,
    options: Mapping[Any, str],
    value: Any = None,
    hint: Content = None,
    *,
    required: bool = False,
) -> html.Div:
    control = dcc.RadioItems(id={"field": name}, options=_list_options(options), value=value)
    return _create_field(html.Div, name, label, control, hint, required=required)


def create_checklist(
    name: str, label: str, options: Mapping[Any, str], values: Sequence[Any] = (), hint: Content = None
) -> html.Div:
    """The submitted value is the list of checked options."""
    control = dcc.Checklist(id={"field": name}, options=_list_options(options), value=list(values))
    return _create_field(html.Div, name, label, control, hint)


def create_checkbox(name: str, label: str, is_checked: bool = False, hint: Content = None) -> html.Div:
    """The submitted value is ["yes"] or []."""
    control = dcc.Checklist(id={"field": name}, options=_list_options({"yes": label}), value=["yes"] * is_checked)
    return _create_field(html.Div, name, label, control, hint, class_name="no-label")


def create_field_row(*fields: Content) -> html.Div:
    """Lay fields out in as many columns as fit."""
    return create_div("fields", fields)


def create_query_controls(*fields: Content, class_name: str = "controls") -> html.Div:
    """Bind each dropdown to the URL query parameter of its name. A change navigates, and resets `offset` and `cursor`.

    Radio items and checkboxes work too. For text and dates use a form whose FormResult has the URL.
    """
    container = create_div(class_name, fields)
    for wrapper in iterate_components(container):
        if name := getattr(wrapper, "data-name", None):
            control = wrapper.children[1]
            wrapper.id, control.id = {"query": name, "part": "label"}, {"query": name, "part": "control"}
            setattr(wrapper, "data-query", {"name": name, "rendered_value": control.value})
    return container
