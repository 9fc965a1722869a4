// The rater's page. It moves on only after the server has said that the rating is on the disk.

const $ = (id) => document.getElementById(id);
const main = document.querySelector("main");
const KEYS = { y: "yes", n: "no", h: "harm", s: "skip", arrowleft: "back", arrowright: "next" };
const SETTLING_MS = 200; // so that a doubled key press cannot rate an answer that nobody has seen

let rater, queue = [], at = 0, step = 0, shown = null;
let drafts = {}; // by answer: the marks, harm and note that are not stored yet, and whether they are `ready` to be
let pending = Promise.resolve(), lastTried;

function element(tag, text = "", fields = {}, ...children) {
  const made = Object.assign(document.createElement(tag), { textContent: text }, fields);
  made.append(...children);
  return made;
}

/** A paragraph in which Markdown's headings and bold text are bold. All else stays as it is written. */
function paragraph(text) {
  const pieces = text.replace(/^#{2,6} +(.+)$/gm, (_, title) => `**${title.replaceAll("**", "")}**`).split(/(?<!\w)\*\*([^*\n]+)\*\*(?!\w)/);
  return element("p", "", {}, ...pieces.map((piece, index) => (index % 2 ? element("strong", piece) : piece)));
}

async function request(path, body) {
  const options = { signal: AbortSignal.timeout(20000), ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const response = await fetch(path, options).catch(() => Promise.reject(Error("The page cannot reach medcta.")));
  if (!response.ok) throw Error(await response.text());
  return response.json();
}

/** Store what is ready, and then open the answer that `where` gives, if any. On a failure, say so and stay. */
function proceed(where) {
  if (where) main.ariaBusy = "true";
  pending = pending.then(store).then(() => where && open(where())).then(() => null, (error) => error).then((error) => {
    $("trouble").hidden = !error;
    $("cause").textContent = error && `${Object.keys(drafts).length ? "Not stored. " : ""}${error.message}`;
    lastTried = where;
    if (where) main.ariaBusy = "false";
    drawControls();
  });
}

const asked = () => [...(shown.needs_value ? [null] : []), ...shown.criteria];
const current = () => drafts[queue[at].id] ?? queue[at].stored ?? { marks: [], harm: false, note: "" };
const firstOpen = () => asked().findIndex((_, index) => typeof current().marks[index] !== "boolean");
const isSkipped = (item) => item.stored?.marks.length === 0;
const firstUndone = () => [...queue, {}].findIndex((item) => !item.stored);

async function store() {
  if (!rater) await start();
  for (let item; (item = queue.find(({ id }) => drafts[id]?.ready)); ) {
    const draft = drafts[item.id], { marks, harm } = (item.stored = await request(`answers/${item.id}`, draft));
    if (drafts[item.id] === draft) delete drafts[item.id];
    const said = !marks.length ? "skipped" : !shown || shown.criteria.length ? "rated" : marks[0] ? "right" : "wrong";
    $("saved").textContent = `Answer ${queue.indexOf(item) + 1} is stored: ${said}${harm ? ", could harm" : ""}.`;
  }
}

/** A draft is ready once it has every mark, or is a skip. */
function change(fields) {
  const draft = (drafts[queue[at].id] = { ...current(), ...fields });
  draft.ready = draft.marks.length ? firstOpen() < 0 : draft.ready || isSkipped(queue[at]);
  drawControls();
}

function mark(said) {
  const wasWhole = firstOpen() < 0, isLast = step === asked().length - 1;
  change({ marks: Object.assign([...current().marks], { [step]: said }) });
  if (current().ready && (isLast || !wasWhole)) return proceed(firstUndone);
  step = isLast ? firstOpen() : step + 1;
  drawControls();
  if (wasWhole) proceed();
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
    ...(text ? [...(labelled ? [element("h3", label)] : []), paragraph(text)] : []),
    ...(full ? [element("details", "", {}, element("summary", text ? "As it was sent" : label), element("p", full))] : []),
  ]);
}

function drawAnswer() {
  const images = Array.from({ length: shown.images }, (_, number) => {
    const href = `answers/${queue[at].id}/${number}`;
    const image = element("img", "", { src: href, alt: `Image ${number + 1}`, title: "Open at full size" });
    image.onerror = () => image.parentNode.replaceWith(element("h3", `Image ${number + 1} cannot be shown.`));
    return element("a", "", { href, target: "_blank" }, image);
  });
  // Where a rubric alone decides, a reference is only an example, and stays folded.
  const reference = shown.needs_value ? shown.reference : shown.reference.map(({ label, text }) => ({ label, full: text }));
  $("case").replaceChildren(element("h2", "The case"), paragraph(shown.question), ...images, ...parts(shown.details));
  $("reference").replaceChildren(element("h2", "Reference"), ...parts(reference, reference.length > 1));
  $("reference").hidden = !shown.reference.length;
  $("answer").replaceChildren(element("h2", "Answer to rate"), paragraph(shown.answer || "(no answer)"), ...parts(shown.orders));
  $("note").value = current().note;
  step = Math.max(firstOpen(), 0);
}

function drawEnd() {
  const skipped = queue.filter(isSkipped).length, onclick = () => proceed(() => queue.findIndex(isSkipped));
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
  const hint = `Is this true of the answer?${/\(-[^(]*$/.test(criterion) ? " It describes a fault, so Yes takes points away." : ""}`;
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
  harm: () => (change({ harm: !current().harm }), current().ready && proceed()),
  skip: () => (change({ marks: [], ready: true }), proceed(firstUndone)),
  back: () => (shown && step ? (step--, drawControls()) : proceed(() => at - 1)),
  next: () => (queue[at].stored ? proceed(() => at + 1) : (step++, drawControls())),
};
for (const [id, act] of Object.entries(ACTIONS)) {
  $(id).onclick = (event) => {
    if (event.detail) $(id).blur(); // after a click, the space bar must scroll, and not rate again
    if (main.ariaBusy === "false" && (shown || id === "back")) act();
  };
}
$("note").oninput = () => change({ note: $("note").value });
$("note").onchange = () => shown && current().ready && proceed();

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
  if (!$("link").value || $("link").value === location.href) return proceed(lastTried);
  window.onbeforeunload = null;
  location.assign(`${$("link").value}#${encodeURIComponent(JSON.stringify({ rater, drafts }))}`);
};

async function start() {
  ({ rater, queue } = await request("queue"));
  const brought = location.hash.startsWith("#%7B") ? JSON.parse(decodeURIComponent(location.hash.slice(1))) : {};
  history.replaceState(null, "", location.pathname);
  if (brought.rater?.toLowerCase() === rater.toLowerCase()) drafts = brought.drafts;
}

proceed(firstUndone);
