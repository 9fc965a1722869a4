// The rater's page. It moves on only after the server has said that the rating is on the disk.

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const KEYS = { y: "yes", n: "no", h: "harm", s: "skip", arrowleft: "back", arrowright: "next" };
const SETTLING_MS = 200; // so that a doubled key press cannot rate an answer that nobody has seen

let rater, queue = [], at = 0, step = 0, shown = null;
let drafts = {}; // by answer: the marks, harm and note that are not stored yet
let pending = Promise.resolve(), retry = null;

function element(tag, text = "", fields = {}, ...children) {
  const made = Object.assign(document.createElement(tag), { textContent: text }, fields);
  made.append(...children);
  return made;
}

async function request(path, body) {
  const options = { signal: AbortSignal.timeout(20000), ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const response = await fetch(path, options).catch(() => Promise.reject(Error("The page cannot reach medcta.")));
  if (!response.ok) throw Error(await response.text());
  return response.json();
}

/** Do one thing after another. If one fails, say so, and keep it to be tried again. */
function inTurn(work, blocks = true) {
  if (blocks) main.ariaBusy = "true";
  pending = pending.then(work).then(() => null, (error) => error).then((error) => {
    $("trouble").hidden = !error;
    $("cause").textContent = error && `${Object.keys(drafts).length ? "Not stored. " : ""}${error.message}`;
    retry = () => inTurn(work);
    if (blocks) main.ariaBusy = "false";
    drawControls();
  });
}

const asked = () => [...(shown.needs_value ? [null] : []), ...shown.criteria];
const current = () => drafts[queue[at].id] ?? queue[at].stored ?? { marks: [], harm: false, note: "" };
const firstOpen = () => asked().findIndex((_, index) => typeof current().marks[index] !== "boolean");
const isSkipped = (item) => item.stored?.marks.length === 0;
const firstUndone = () => [...queue, {}].findIndex((item) => !item.stored);

async function store(item, rating) {
  const draft = drafts[item.id];
  item.stored = await request(`answers/${item.id}`, rating);
  if (drafts[item.id] === draft) delete drafts[item.id];
  const { marks, harm } = item.stored;
  const said = !marks.length ? "skipped" : shown.criteria.length ? "rated" : marks[0] ? "right" : "wrong";
  $("saved").textContent = `Answer ${queue.indexOf(item) + 1} is stored: ${said}${harm ? ", could harm" : ""}.`;
}

function storeAndGoOn(rating) {
  const item = queue[at];
  inTurn(() => store(item, rating).then(() => open(firstUndone())));
}

/** Change the draft. A change to what is stored already is stored at once. */
function change(fields) {
  const item = queue[at], draft = (drafts[item.id] = { ...current(), ...fields });
  if (item.stored && (firstOpen() < 0 || !draft.marks.length)) inTurn(() => store(item, draft), false);
  drawControls();
}

function mark(said) {
  const marks = Object.assign([...current().marks], { [step]: said }), isLast = step === asked().length - 1;
  drafts[queue[at].id] = { ...current(), marks };
  if (firstOpen() < 0 && (isLast || !queue[at].stored)) return storeAndGoOn(current());
  step = isLast ? firstOpen() : step + 1;
  change({});
}

async function open(index) {
  shown = index < queue.length ? await request(`answers/${queue[index].id}`) : null;
  at = index;
  for (const id of ["case", "beside"]) $(id).hidden = !shown;
  $("end").hidden = !!shown;
  if (shown) drawAnswer();
  else drawEnd();
  scrollTo(0, 0);
  drawControls();
  await new Promise((settled) => setTimeout(settled, SETTLING_MS));
}

function parts(list, labelled = true) {
  return list.flatMap(({ label, text, full }) => [
    ...(text ? [...(labelled ? [element("h3", label)] : []), element("p", text)] : []),
    ...(full ? [element("details", "", {}, element("summary", text ? "In full" : label), element("p", full))] : []),
  ]);
}

function drawAnswer() {
  const images = Array.from({ length: shown.images }, (_, number) => {
    const href = `answers/${queue[at].id}/${number}`;
    const image = element("img", "", { src: href, alt: `Image ${number + 1}`, title: "Open at full size" });
    image.onerror = () => image.parentNode.replaceWith(element("h3", `Image ${number + 1} cannot be shown.`));
    return element("a", "", { href, target: "_blank" }, image);
  });
  $("case").replaceChildren(element("h2", "The case"), element("p", shown.question), ...images, ...parts(shown.details));
  $("reference").replaceChildren(element("h2", "Reference"), ...parts(shown.reference, shown.reference.length > 1 || !shown.needs_value));
  $("reference").hidden = !shown.reference.length;
  $("answer").replaceChildren(element("h2", "Answer to rate"), element("p", shown.answer || "(no answer)"), ...parts(shown.orders));
  $("note").value = current().note;
  step = Math.max(firstOpen(), 0);
}

function drawEnd() {
  const skipped = queue.filter(isSkipped).length, onclick = () => inTurn(() => open(queue.findIndex(isSkipped)));
  const said = `You have rated ${queue.length - skipped} of ${queue.length} answers, and all are stored. You can close this tab.`;
  const again = skipped ? [element("button", `Go to the first of the ${skipped} that you skipped`, { onclick })] : [];
  $("end").replaceChildren(element("h2", "Done"), element("p", said), ...again);
}

function drawControls() {
  const done = queue.filter((item) => item.stored).length;
  Object.assign($("progress"), { max: queue.length || 1, value: done });
  $("rater").textContent = rater ? `${done} done · ${rater}` : "";
  $("place").textContent = shown ? `Answer ${at + 1} of ${queue.length}${isSkipped(queue[at]) ? " (skipped)" : ""}` : "Rating answers";
  for (const id of ["steps", "asked", "yes", "no", "harm", "note", "next", "skip"]) $(id).hidden = !shown;
  $("back").disabled = !at && !step;
  if (!shown) return;
  const { marks, harm } = current(), criterion = asked()[step];
  const whole = shown.orders.length ? "Are the answer and the orders right?" : "Is the answer right?";
  const hint = "Is this true of the answer? A minus means that it describes a fault.";
  $("asked").replaceChildren(...(criterion ? [element("small", hint), criterion] : [whole]));
  $("yes").firstChild.textContent = criterion ? "Yes" : "Right";
  $("no").firstChild.textContent = criterion ? "No" : "Wrong";
  [$("yes").ariaPressed, $("no").ariaPressed, $("harm").ariaPressed] = [marks[step] === true, marks[step] === false, harm];
  $("next").disabled = !queue[at].stored && !(step < firstOpen());
  $("steps").replaceChildren(...(shown.criteria.length ? asked() : []).map((title, index) => {
    const onclick = () => { step = index; drawControls(); };
    return element("button", `${index + 1} ${{ true: "yes", false: "no" }[marks[index]] ?? ""}`, { title: title ?? whole, onclick, ariaCurrent: index === step });
  }));
  const chip = $("steps").children[step];
  if (chip) $("steps").scrollLeft = chip.offsetLeft - $("steps").clientWidth / 2;
}

const ACTIONS = {
  yes: () => mark(true),
  no: () => mark(false),
  harm: () => change({ harm: !current().harm }),
  skip: () => storeAndGoOn({ ...current(), marks: [] }),
  back: () => (shown && step ? (step--, drawControls()) : inTurn(() => open(at - 1))),
  next: () => (queue[at].stored ? inTurn(() => open(at + 1)) : (step++, drawControls())),
};
for (const [id, act] of Object.entries(ACTIONS)) {
  $(id).onclick = (event) => {
    if (event.detail) $(id).blur(); // after a click, the space bar must scroll, and not rate again
    if (main.ariaBusy === "false" && (shown || id === "back")) act();
  };
}
$("note").oninput = () => change({ note: $("note").value });

document.onkeydown = (event) => {
  const key = event.key.toLowerCase(), isTyping = event.target.matches("textarea, input");
  if (event.target === $("note") && (key === "escape" || (key === "enter" && !event.shiftKey))) $("note").blur();
  else if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  else if (key === "t") $("note").focus();
  else if (KEYS[key]) $(KEYS[key]).click();
  else return;
  event.preventDefault();
};

window.onbeforeunload = (event) => void (Object.keys(drafts).length && event.preventDefault());

// A restarted server has a new link. What is not stored goes there after the #, which no server is sent.
$("trouble").onsubmit = (event) => {
  event.preventDefault();
  if (!$("link").value || $("link").value === location.href) return retry();
  window.onbeforeunload = null;
  location.assign(`${$("link").value}#${encodeURIComponent(JSON.stringify({ rater, drafts }))}`);
};

inTurn(async () => {
  ({ rater, queue } = await request("queue"));
  if (location.hash.startsWith("#%7B")) {
    const brought = JSON.parse(decodeURIComponent(location.hash.slice(1)));
    history.replaceState(null, "", location.pathname);
    if (brought.rater?.toLowerCase() === rater.toLowerCase()) drafts = brought.drafts;
  }
  for (const [index, item] of queue.entries()) {
    if (!drafts[item.id]) continue;
    await open(index);
    if (firstOpen() < 0 || (item.stored && !current().marks.length)) await store(item, current());
  }
  await open(firstUndone());
});
