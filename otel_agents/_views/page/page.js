// The state view. Values from the trace reach the page only as textContent.
"use strict";

const runs = JSON.parse(document.getElementById("states").textContent);
const byId = (id) => document.getElementById(id);
const slider = byId("slider");
const PAGE_SIZE = 50;
const LONG_TEXT = 600;
// What the reader opened or closed by hand, by path.
const folds = new Map();
let shown = { run: 0, place: 0 };

function revive(tree) {
  if (typeof tree === "string") return tree;
  if (Array.isArray(tree)) return tree.map(revive);
  const members = new Map(tree.members.map(([name, item]) => [name, revive(item)]));
  return Object.assign(members, { kind: tree.kind, boxed: tree.boxed });
}

function apply(state, [op, path, tree]) {
  const parent = path.slice(0, -1).reduce((value, part) => (value instanceof Map ? value.get(part) : value[part]), state);
  const last = path.at(-1);
  if (parent instanceof Map) {
    if (op === "remove") parent.delete(last);
    else parent.set(last, revive(tree));
  } else {
    const added = op === "remove" ? [] : [revive(tree)];
    parent.splice(last === "-" ? parent.length : Number(last), op === "add" ? 0 : 1, ...added);
  }
}

function make(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function button(text, action) {
  const made = make("button", "", text);
  made.addEventListener("click", () => {
    made.replaceWith(...action());
  });
  return made;
}

function drawLeaf(row, value) {
  const text = make("bdi", value[0], value.slice(1, LONG_TEXT));
  row.append(text);
  if (value.length > LONG_TEXT) {
    text.append("…");
    row.append(
      button("show all", () => {
        text.textContent = value.slice(1);
        return [];
      }),
    );
  }
}

// `changes` is a tree of the paths that this step touched, with true where a value was set.
function draw(name, value, path, changes, inherited) {
  const label = make("span", "name", `${name}: `);
  const mark = changes === true ? " changed" : "";
  if (typeof value === "string") {
    const row = make("div", `leaf${mark}`);
    row.append(label);
    drawLeaf(row, value);
    return row;
  }
  const { kind, entries, below } = unwrap(value, changes);
  if (!entries.length) {
    const row = make("div", `leaf${mark}`);
    row.append(label, make("span", "size", kind.replace("0", "")));
    return row;
  }
  const box = make("details", mark);
  const summary = make("summary", "");
  summary.append(label, make("span", "size", kind));
  box.append(summary);
  const id = JSON.stringify(path);
  const fill = () => {
    if (box.children.length > 1) return;
    box.append(make("div", "children"));
    box.lastChild.append(...drawEntries(entries, path, below, changes === true || inherited));
  };
  summary.addEventListener("click", () => {
    folds.set(id, !box.open);
    fill();
  });
  const isSmall = entries.length <= 8 && (path.length < 2 || (inherited && path.length < 3));
  box.open = folds.get(id) ?? (Boolean(changes) || isSmall);
  if (box.open) fill();
  return box;
}

// A tuple or set is an object whose one member holds its items.
function unwrap(value, changes) {
  if (Array.isArray(value)) {
    return { kind: `[${value.length}]`, entries: value.map((item, index) => [String(index), item]), below: changes };
  }
  if (value.boxed && Array.isArray(value.get("items"))) {
    const items = unwrap(value.get("items"), changes instanceof Map ? changes.get("items") : undefined);
    return { ...items, kind: value.kind + items.kind };
  }
  if (value.kind !== "message") return { kind: value.kind ?? `{${value.size}}`, entries: [...value], below: changes };
  // A message has many members that are nearly always empty.
  const entries = [...value].filter(([, item]) => !(item === "nnull" || item.length === 0 || item.size === 0));
  const [role, text] = ["type", "content"].map((name) => (typeof value.get(name) === "string" ? value.get(name).slice(1) : ""));
  return { kind: `${role} message ${text.length > 30 ? `${text.slice(0, 30)}…` : text}`, entries, below: changes };
}

// Of a long list, the page that holds the first change.
function drawEntries(entries, path, changes, inherited) {
  const at = (name) => (changes instanceof Map ? changes.get(name) : undefined);
  const rows = (from, to) => entries.slice(from, to).map(([name, item]) => draw(name, item, [...path, name], at(name), inherited));
  const before = (end) => {
    const from = Math.max(0, end - PAGE_SIZE);
    return end ? [button(`${end} earlier`, () => [...before(from), ...rows(from, end)])] : [];
  };
  const after = (from) =>
    from < entries.length ? [button(`${entries.length - from} more`, () => [...rows(from, from + PAGE_SIZE), ...after(from + PAGE_SIZE)])] : [];
  const first = entries.length > PAGE_SIZE ? Math.max(0, entries.findIndex(([name]) => at(name)) - 5) : 0;
  return [...before(first), ...rows(first, first + PAGE_SIZE), ...after(first + PAGE_SIZE)];
}

function changeTree(ops) {
  const root = new Map();
  for (const [op, path] of ops) {
    let level = root;
    for (const part of path.slice(0, -1)) {
      if (level !== true) level = level.get(part) ?? level.set(part, new Map()).get(part);
    }
    if (level !== true && op !== "remove") level.set(path.at(-1), true);
  }
  return root;
}

function drawState(steps, place) {
  const step = steps[place];
  if (!step.known) return [make("p", "w", "The state is not known here, because the trace is incomplete.")];
  const state = new Map();
  try {
    for (const each of steps.slice(0, place + 1)) for (const op of each.ops) apply(state, op);
  } catch {
    return [make("p", "w", "The state is not known here, because its diffs do not add up.")];
  }
  const removed = step.ops.filter(([op]) => op === "remove").map(([, path]) => path.join("/"));
  const note = removed.slice(0, 8).join(", ") + (removed.length > 8 ? ` and ${removed.length - 8} more` : "");
  const rows = drawEntries([...state], [], place ? changeTree(step.ops) : undefined, false);
  return [...(note ? [make("p", "removed", `removed: ${note}`)] : []), ...(rows.length ? rows : [make("p", "size", "empty")])];
}

function reveal(element, block) {
  for (let box = element.closest("details"); box; box = box.parentElement.closest("details")) box.open = true;
  element.scrollIntoView({ block });
}

function show(run, place, scroll = false) {
  const { graph, steps } = runs[run];
  place = Math.max(0, Math.min(place, steps.length - 1));
  shown = { run, place };
  const step = steps[place];
  byId("state-title").textContent = (place ? `State after step ${step.number}` : "Opening state") + (run ? ` of ${graph}` : "");
  byId("state-label").textContent = step.label;
  slider.max = steps.length - 1;
  slider.value = place;
  byId("back").disabled = place === 0;
  byId("forward").disabled = place === steps.length - 1;
  byId("state").replaceChildren(...drawState(steps, place));
  document.querySelector(".current")?.classList.remove("current");
  const lane = byId(`r${run}s${step.number}`);
  lane?.classList.add("current");
  if (lane && scroll) reveal(lane.firstElementChild, "nearest");
}

// Each state has an address. A click adds it to the browser's history, and the slider and the arrows replace it.
function remember(method, hash = `#r${shown.run}s${runs[shown.run].steps[shown.place].number}`) {
  // A browser may refuse, as Safari does when this comes a hundred times in a row.
  try {
    history[method](shown, "", hash || location.href);
  } catch {}
}

function select(element) {
  const lane = element.closest(".step");
  if (!lane) return false;
  const run = Number(lane.dataset.run);
  const place = runs[run].steps.findIndex((step) => step.number === Number(lane.dataset.step));
  if (run === shown.run && place === shown.place) return false;
  show(run, place);
  return true;
}

function follow() {
  const target = byId(location.hash.slice(1));
  if (target?.closest("main")) reveal(target, target.matches("h2") ? "start" : "center");
  if (history.state) show(history.state.run, history.state.place);
  else if (target) select(target);
  remember("replaceState", location.hash);
}

function setPanel(open) {
  document.body.classList.toggle("panel-open", open);
  byId("toggle").setAttribute("aria-expanded", open);
  byId("toggle").textContent = open ? "Hide" : "Show";
}

function moveTo(place) {
  show(shown.run, place, true);
  remember("replaceState");
}

slider.addEventListener("input", () => moveTo(Number(slider.value)));
byId("back").addEventListener("click", () => moveTo(shown.place - 1));
byId("forward").addEventListener("click", () => moveTo(shown.place + 1));
byId("toggle").addEventListener("click", () => setPanel(!document.body.classList.contains("panel-open")));
document.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !event.target.matches("input") && !event.altKey && !event.metaKey) moveTo(shown.place + by);
  if (event.key === "Escape" && document.querySelector(".why:target")) location.hash = "closed";
});
document.querySelector("main").addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.matches(".number")) event.preventDefault();
  else if (link?.getAttribute("href") === location.hash) return follow();
  else if (link || event.target.closest("summary")) return;
  if (select(event.target)) remember("pushState");
  if (link || event.target.closest(".node")) setPanel(true);
});
// This comes for a link within the page, as well as for Back and Forward.
window.addEventListener("popstate", follow);

document.body.classList.add("scripted");
for (const control of document.querySelectorAll("aside [hidden]")) control.hidden = false;
show(0, runs[0].steps.findLastIndex((step) => step.known));
follow();
