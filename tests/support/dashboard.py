"""Render pages and submit forms through Dash's HTTP endpoint, without a browser."""

import json
from dataclasses import dataclass
from urllib.parse import urlsplit

from trajecta_dashboard.routing import ROUTING_INPUTS

CALLBACK_URL = "/_dash-update-component"


def iterate_nodes(node):
    """Yield each serialised component in node, depth first."""
    if isinstance(node, list):
        for child in node:
            yield from iterate_nodes(child)
    elif isinstance(node, dict) and "props" in node:
        yield node
        yield from iterate_nodes(node["props"].get("children"))


def _iterate_text(node):
    if isinstance(node, str | int | float):
        yield str(node)
    elif isinstance(node, list):
        for child in node:
            yield from _iterate_text(child)
    elif isinstance(node, dict) and "props" in node:
        props = node["props"]
        yield from _iterate_text([column["headerName"] for column in props.get("columnDefs", ())])
        yield from _iterate_text([list(row.values()) for row in props.get("rowData", ())])
        yield from _iterate_text(props.get("children"))
    elif isinstance(node, dict):
        yield node.get("text", "")


def get_text(node):
    """Return the text of node, grids included, with single spaces between components."""
    return " ".join(" ".join(_iterate_text(node)).split())


@dataclass(frozen=True)
class RenderedPage:
    title: str
    layout: list

    @property
    def text(self):
        return get_text(self.find("Main"))

    def find(self, component_type):
        return [node for node in iterate_nodes(self.layout) if node["type"] == component_type]

    @property
    def figures(self):
        return [node["props"]["figure"] for node in self.find("Graph")]

    @property
    def urls(self):
        """The targets of all links, those in grids included."""
        parts = []
        json.loads(json.dumps(self.layout), object_hook=lambda item: parts.append(item) or item)
        return [url for part in parts if isinstance(url := part.get("href") or part.get("url"), str)]

    def get_rows(self, label):
        """Return the text of each cell of the table or grid called label, by row."""
        group = next(node for node in self.find("Div") if node["props"].get("aria-label") == label)
        table = group["props"]["children"]
        if table["type"] == "AgGrid":
            return [[get_text(cell) for cell in row.values()] for row in table["props"]["rowData"]]
        rows = table["props"]["children"][1]["props"]["children"]
        return [[get_text(cell) for cell in row["props"]["children"]] for row in rows]


@dataclass(frozen=True)
class DashboardClient:
    http: object

    def _call(self, matches_output, outputs, inputs, state, **options):
        callbacks = self.http.get("/_dash-dependencies").json()
        output = next(item["output"] for item in callbacks if matches_output(item["output"]))
        body = {"output": output, "outputs": outputs, "inputs": inputs, "state": state, "changedPropIds": []}
        return self.http.post(CALLBACK_URL, json=body, **options)

    def request_page(self, url, tab_state=None):
        parts = urlsplit(url)
        location = {"pathname": parts.path, "search": parts.query and f"?{parts.query}"}
        values = {"_pathname": location["pathname"], "_search": location["search"], "_tab_state": tab_state}
        inputs = [{"id": "_pages_location", "property": name, "value": value} for name, value in location.items()]
        state = []
        for name, dependency in ROUTING_INPUTS.items():
            entry = {
                "id": dependency.component_id,
                "property": dependency.component_property,
                "value": values.get(name),
            }
            (inputs if type(dependency).__name__ == "Input" else state).append(entry)
        outputs = [{"id": "_pages_content", "property": "children"}, {"id": "_pages_store", "property": "data"}]
        return self._call(lambda output: "_pages_content" in output, outputs, inputs, state)

    def render(self, url, tab_state=None):
        response = self.request_page(url, tab_state).raise_for_status().json()["response"]
        title = response["_pages_store"]["data"]["title"].removesuffix(" · Trajecta")
        return RenderedPage(title, response["_pages_content"]["children"])

    def post_form(self, page, form_name, values=None, *, button=None, instance=None, **options):
        """Post the form of page whose handler is form_name, with values, by field name, over the rendered ones.

        If page is None, post a form with no fields, as a user who was never shown it could.
        """
        if page is None:
            context_id = {"form": form_name, "instance": "", "part": "context"}
            form = {"data-instance": "", "children": {"props": {"id": context_id}}}
        else:
            forms = [node["props"] for node in page.find("Form") if node["props"].get("data-form") == form_name]
            form = next(props for props in forms if instance in (None, props["data-instance"]))
        form_id = {"form": form_name, "instance": form["data-instance"]}
        nodes = [node["props"] for node in iterate_nodes(form["children"]) if isinstance(node["props"].get("id"), dict)]
        fields = {props["id"]["field"]: props for props in nodes if "field" in props["id"]}
        for name in values or {}:
            assert name in fields, f"{form_name} has the fields {list(fields)}, but not {name}"

        def get_states(key, prop, overrides):
            return [
                {"id": props["id"], "property": prop, "value": overrides.get(props["id"][key], props.get(prop))}
                for props in nodes
                if key in props["id"]
            ]

        context = next(props for props in nodes if props["id"].get("part") == "context")
        state = [
            {"id": context["id"], "property": "data", "value": context.get("data")},
            get_states("field", "value", values or {}),
            get_states("label", "data-label", {}),
            get_states("label", "data-required", {}),
        ]
        event = {
            "id": form_id | {"part": "form"},
            "property": "data-submission",
            "value": {"time": 1, "button": button},
        }
        outputs = {"id": form_id | {"part": "message"}, "property": "children"}
        return self._call(
            lambda output: f'"form":"{form_name}"' in output and '"part":"message"' in output,
            outputs,
            [event],
            state,
            **options,
        )

    def submit_form(self, page, form_name, values=None, **options):
        """Return the fields of the FormResult, plus error (None on success), invalid_fields, message and download."""
        body = self.post_form(page, form_name, values, **options).raise_for_status().json()
        [message] = body["response"].values()
        extras = {
            "message": get_text(message["children"]),
            "download": body["sideUpdate"].get("download", {}).get("data"),
        }
        return {"error": None} | body["sideUpdate"]["form-result"]["data"] | extras
