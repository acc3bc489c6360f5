// The explorer's frame: the tabs, the choice of graph, and the selection that all views share.
//
// `page.py` joins these modules into one script, so their top-level names must all differ. It also
// defines STYLE, the text of the CSS files.

import { button, fill, html, menu, notice, onKeys } from "./dom.js";
import { FusionView } from "./fusion.js";
import { IndexView } from "./index.js";
import { Lineage, hitsIn } from "./lineage.js";
import { askOver } from "./link.js";
import { MemoryView } from "./memory.js";
import { ProfileView } from "./profile.js";
import { StagesView } from "./stages.js";
import { followTheme } from "./theme.js";

const VIEWS = {
  stages: ["Stages", StagesView],
  fusion: ["Fusion", FusionView],
  index: ["Index", IndexView],
  memory: ["Memory", MemoryView],
  profile: ["Profile", ProfileView],
};
const MAX_GRAPH_BUTTONS = 4;

class App {
  /** `ask(request)` returns a promise of the Python kernel's answer. A saved page has no `ask`. */
  constructor(data, ask) {
    this.data = data;
    this.ask = ask;
    this.state = { ...data.start };
    this.lineage = new Lineage(data.parents);
    this.places = data.graphs.map(() => ({})); // where each view was left, for each graph
    this.tabs = this.makeTabs();
    this.graphChooser = this.makeGraphChooser();
    this.body = html("div", { role: "tabpanel" });
    const bar = html(
      "div",
      { class: "bar" },
      this.tabs,
      data.graphs.length > 1 && this.graphChooser,
    );
    this.element = html("div", { class: "explorer" }, bar, this.body);
    this.select([]);
    this.open({});
  }

  get graph() {
    return this.data.graphs[this.state.graph];
  }

  /** What a view wants to find again when it is next opened on this graph. */
  place(view, initial) {
    return (this.places[this.state.graph][view] ??= initial);
  }

  makeTabs() {
    const names = Object.keys(VIEWS);
    const tabs = names.map((view) =>
      button(VIEWS[view][0], () => this.open({ view }), { role: "tab", "data-view": view }),
    );
    const move = (by) => {
      const next = (names.indexOf(this.state.view) + by + names.length) % names.length;
      this.open({ view: names[next] });
      tabs[next].focus();
    };
    const element = html("div", { class: "tabs", role: "tablist", "aria-label": "Views" }, tabs);
    return onKeys(element, { ArrowLeft: () => move(-1), ArrowRight: () => move(1) });
  }

  makeGraphChooser() {
    const choices = this.data.graphs.map((graph, k) => [k, `${k} ${graph.kind}`]);
    const choose = (graph) => this.open({ graph: Number(graph) });
    if (choices.length > MAX_GRAPH_BUTTONS) return menu("Graph", choices, this.state.graph, choose);
    const buttons = choices.map(([k, label]) =>
      button(label, () => choose(k), { "data-graph": k }),
    );
    return html("div", { class: "switch", role: "group", "aria-label": "Graph" }, buttons);
  }

  open(change) {
    const { view, graph } = Object.assign(this.state, change);
    for (const tab of this.tabs.children) {
      tab.setAttribute("aria-selected", tab.dataset.view === view);
      tab.tabIndex = tab.dataset.view === view ? 0 : -1;
    }
    this.graphChooser.value = graph;
    this.graphChooser
      .querySelectorAll("button")
      .forEach((one, k) => one.setAttribute("aria-pressed", k === graph));
    const exists = view === "stages" || this.graph.tasks;
    this.view = exists
      ? new VIEWS[view][1](this)
      : { element: notice("This graph's compilation failed. Its stages show how far it got.") };
    this.view.element.className = `view ${view}`;
    fill(this.body, this.view.element);
  }

  /** `chosen` is the line that was clicked, if the selection came from a listing. */
  select(nodes, chosen = null) {
    this.selection = { related: this.lineage.related(nodes), chosen };
    const holders = this.graphsWithSelection();
    [...this.graphChooser.children].forEach((one, k) =>
      one.classList.toggle("holds", holders.includes(k)),
    );
  }

  graphsWithSelection() {
    const holds = (graph) =>
      hitsIn(this.data.listings[graph.stages.decomposed], this.selection.related).length;
    return this.data.graphs.flatMap((graph, k) => (holds(graph) ? [k] : []));
  }

  /** A button that goes to the stages view, with `nodes` lit in the Python and in a later stage. */
  showButton(nodes, right = "code") {
    const show = () => {
      this.select(nodes);
      this.open({ view: "stages", left: "source", right });
      this.view.listings.right.element.focus({ preventScroll: true });
    };
    return button("Show in the stages", show, { class: "quiet" });
  }
}

/** Draw an explorer inside `host`. Returns a function to call when it is taken away. */
export function mount(host, data) {
  // A shadow root keeps the page's styles out and ours in. The attribute keeps JupyterLab's
  // shortcuts, such as "dd" to delete a cell, away from our keys.
  host.setAttribute("data-lm-suppress-shortcuts", "true");
  const app = new App(data, data.link && ((request) => askOver(data.link, request)));
  host.attachShadow({ mode: "open" }).append(html("style", {}, STYLE), app.element);
  return followTheme(app.element);
}

/** Draw each explorer in the page that has its data beside it, and has not been drawn yet. */
export function mountWaiting() {
  for (const script of document.querySelectorAll(".minductor-explorer > script")) {
    if (!script.parentNode.shadowRoot) mount(script.parentNode, JSON.parse(script.textContent));
  }
}

/** What anywidget calls to display the widget that holds a whole explorer. */
export function renderWidget({ model, el }) {
  const host = el.appendChild(html("div", { class: "minductor-explorer" }));
  return mount(host, { ...JSON.parse(model.get("data")), link: model.get("key") });
}
