// The tabs, the rules switch, and drawing the chosen view.

const VIEWS = new Map([
  ["leaderboard", ["Leaderboard", leaderboardView]],
  ["metrics", ["Metrics", metricsView]],
  ["slices", ["Slices", slicesView]],
  ["failures", ["Failures", failuresView]],
  ["compare", ["Compare", compareView]],
  ["tasks", ["Tasks", tasksView]],
]);
const RULES = [["", "published"], ["corrected", "corrected"]];
let latest = 0;

// A tab keeps the rules, the dataset and the model, and drops every filter. Compare keeps the second model too.
function openTab(view) {
  const [dataset, model] = [state.get("dataset"), state.get("model")];
  const known = resultOf(datasetNamed(dataset) ?? run.datasets[0], model);
  visit({ view, rules: state.get("rules"), dataset: datasetNamed(dataset) && dataset, model: known && model, versus: view === "compare" && state.get("versus") });
}

async function draw() {
  const [main, turn, focused] = [document.querySelector("main"), ++latest, document.activeElement.id];
  const name = VIEWS.has(state.get("view")) ? state.get("view") : "leaderboard";
  if (state.has("rules")) state.set("rules", rules());
  const tab = ([key, [title]]) => h("button", { id: `tab-${key}`, ariaCurrent: String(key === name), onclick: () => openTab(key) }, title);
  document.querySelector("nav").replaceChildren(...[...VIEWS].map(tab));
  const switchable = run.datasets.some(hasCorrections);
  document.querySelector("#rules").replaceChildren(switchable ? choice("rules", "Rules", RULES)[0] : "Rules: each benchmark's own");
  document.documentElement.style.setProperty("--rules", switchable ? `"Scored by the ${rules()} rules"` : "none"); // for each printed page
  main.ariaBusy = "true";
  const content = await VIEWS.get(name)[1]();
  if (turn !== latest) return;
  const footer = h("footer", `Made by medcta ${run.version}. Intervals count a task's steps and repeats as one.`, switchable && " A metric with no corrected form is the same under both sets of rules.");
  main.replaceChildren(h("div", content, footer));
  if (main.dataset.view !== name) scrollTo(0, 0);
  main.dataset.view = name;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  await content.whenShown?.();
  if (turn !== latest) return;
  main.ariaBusy = "false";
  const current = main.querySelector(".list [aria-current]");
  if (current) current.parentNode.scrollTop = current.offsetTop - current.parentNode.clientHeight / 2;
}

addEventListener("popstate", () => {
  state = new URLSearchParams(location.hash.slice(1));
  draw();
});
draw();
