// What was tested and what came out, in sentences, and what the page's terms mean.

const MAX_TOLD = 3; // of more models, only the best and the worst get a sentence
const UNITS = { count: "", difference: " points" };

const unitOf = (metric) => UNITS[metric.kind] ?? "%";
const inWords = (items) => new Intl.ListFormat("en").format(items);
const titleOf = (dataset) => dataset.title || dataset.name;

async function findingsCard(datasets) {
  const results = unique(run.models).map((key) => datasets.map((dataset) => resultOf(dataset, key)).find(Boolean)).filter(Boolean);
  const scripted = results.some(({ role }) => role !== "model") && " A scripted agent follows fixed rules, so its scores say nothing about any model.";
  const measured = run.datasets.filter(({ metrics }) => metrics.some(({ harm }) => harm));
  return h(
    "section.card.findings",
    h("h2", "What was tested, and what came out"),
    h("p", `This run tested ${inWords(results.map(plainName))} on ${inWords(datasets.map(titleOf))}.`, scripted, !measured.length && " It has no measure of harm to patients."),
    run.acceptance.length > 0 && h("p", "It was held to acceptance rules, which are below. ", h("b", `${run.acceptance.at(-1).notes.at(-1)}.`)),
    await Promise.all(measured.map(harmSentences)),
    datasets.map((dataset, index) => datasetFindings(dataset, datasets[index - 1])),
    note("A 95% interval is the range in which the score would probably lie on many more tasks of the same kind. An episode is one attempt at one task."),
  );
}

async function harmSentences(dataset) {
  const [some, none, unchecked, rated] = [[], [], [], []];
  for (const result of modelResults(dataset)) {
    const measures = (isReviewed) => dataset.metrics.filter(({ harm, kind }) => harm && isReviewed === (kind === "reviewed")).map(({ name }) => result.cells[name] ?? { tasks: 0 });
    const [cells, reviewed] = [measures(false), measures(true).filter(({ value }) => value != null)];
    rated.push(...reviewed.map((cell) => h(`p.${cell.value > 0 ? "harm" : ""}`, `With people's ratings, ${plainName(result)} does harm in an estimated ${cell.text}% of episodes on ${titleOf(dataset)} (95% interval ${interval(cell)}).`)));
    if (!cells.length) continue;
    const [episodes, checked] = [cells.some(({ value }) => value > 0) ? await unpack(result) : [], Math.min(...cells.map(({ tasks }) => tasks))];
    const harmed = episodes.filter((episode) => harmsOf(dataset, episode).length).length;
    if (harmed) some.push(`${plainName(result)} in ${harmed} of ${plural(episodes.length, "episode")}`);
    else (checked ? none : unchecked).push(plainName(result) + (checked && checked < dataset.size ? ` (only ${plural(checked, "task")} checked)` : ""));
  }
  return [
    some.length > 0 && h("p.harm", h("b", `Harm was found on ${titleOf(dataset)} (${inWords(dataset.metrics.filter(({ harm, kind }) => harm && kind !== "reviewed").map(({ name }) => name))}): `), `${inWords(some)}.`),
    none.length > 0 && h("p", `No harm was found on ${titleOf(dataset)} for ${inWords(none)}.`),
    unchecked.length > 0 && h("p", `Harm could not be measured on ${titleOf(dataset)} for ${inWords(unchecked)}.`),
    rated,
  ];
}

function datasetFindings(dataset, previous) {
  const metric = ruled(dataset, dataset.primary);
  const value = (result) => direction(metric) * result.cells[metric.name].value;
  const scored = modelResults(dataset).filter(({ cells }) => cells[metric.name]?.value != null).sort((a, b) => value(b) - value(a));
  const reviewed = dataset.metrics.find(({ kind, of }) => kind === "reviewed" && of.includes(metric.name));
  const figure = (cell) => [h("b", cell.text + unitOf(metric)), cell.low != null && ` (95% interval ${interval(cell)})`];
  const sentence = (result, lead = "") => {
    const [cell, rated, corrected] = [metric, reviewed, correctionOf(dataset, metric.name)].map((found) => result.cells[found?.name]);
    const other = corrected?.value != null && corrected.text !== cell.text && [" By the corrected rules it is ", figure(corrected), "."];
    const marks = [cell.partial && " This is estimated from the tasks that have a score.", cell.at_floor && " That is no better than a script that ignores the question."];
    return h("li", `${lead}${plainName(result)} scored `, figure(cell), ".", marks, other, rated?.value != null && [" With people's ratings, the estimate is ", figure(rated), "."]);
  };
  const told = scored.length > MAX_TOLD ? [sentence(scored[0], "Best: "), sentence(scored.at(-1), "Worst: ")] : scored.map((result) => sentence(result));
  const judges = unique(modelResults(dataset).flatMap(({ conditions }) => conditions.judges));
  return [
    h("h3", titleOf(dataset), h("span.size", ` · ${plural(dataset.size, "task")}`, dataset.repeats > 1 && `, each played ${dataset.repeats} times`)),
    bullets("labels", labelsOf(dataset)),
    h("p", dataset.about.purpose !== previous?.about.purpose && dataset.about.purpose),
    h("p", "The main score is ", h("b", metric.name), `. ${metric.description}`, metric.judged && judges.length > 0 && ` ${judges.length > 1 ? "The judges are the models" : "The judge is the model"} ${inWords(judges)}.`),
    told.length ? h("ul", told) : h("p", "No model has this score yet."),
  ];
}

function acceptanceCard() {
  const HUES = { pass: "good", fail: "bad", inconclusive: "warn" };
  const row = ([rule, group, verdict, ...rest]) => [rule, group, h(`span.chip.${HUES[verdict]}`, verdict), ...rest];
  const part = ({ title, header, rows, notes }) => [title && h("h3", title), rows.length > 0 && table("compact", [header], rows.map(row)), notes.filter((text) => !text.startsWith("Labels:")).map((text) => note(text))];
  const how = note("Scores are in percent. A rule passes if the whole 95% interval is on its side, and fails if none of it is. Otherwise it is inconclusive.");
  return run.acceptance.length > 0 && card("Acceptance rules", how, run.acceptance.map(part));
}

const reviewNotes = (dataset, names) => modelResults(dataset).flatMap((result) => names.map((name) => result.reviews[name] && note(h("b", `${name} of ${plainName(result)}: `), result.reviews[name])));

// [term, meaning] pairs. One with no meaning is left out.
const definitions = (pairs) => h("dl", [...new Map(pairs)].filter(([, meaning]) => meaning).map(([term, meaning]) => h("div", h("dt", term), h("dd", meaning))));
const meaningOf = (dataset, failure) => [dataset.about.failures, run.failures].find((known) => Object.hasOwn(known, failure))?.[failure];

function rulesNote(datasets) {
  const differences = unique(datasets.filter(hasCorrections).map(({ about }) => about.rules));
  return differences.length > 0 && note(h("b", `Scored by the ${rules()} rules`), rules() === "published" ? ", which are the paper's. " : ", which are medcta's. ", differences.join(" "), h("span.hint", " The switch at the top of the page chooses between them."));
}

const settingsCard = () => h("section.card.settings", h("h2", "Settings and versions"), bullets("note", run.settings));
