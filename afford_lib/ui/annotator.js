// The annotator's front end. It shows each edit at once, and takes the kernel's word for what is
// saved only when no command is still on its way.
const SPACING = 10; // screen pixels between the points of a drag
const REACH = 6; // of the eraser, in screen pixels
const READING_TIME = 8000; // ms for which a refusal stays, whatever is clicked next
const LAYOUT = `
<div class="row"><label>Photo</label><button name="previous">Previous</button>
  <select name="photo" aria-label="Photo"></select><button name="next">Next</button>
  <progress name="bar"></progress><span name="progress"></span></div>
<div class="row"><label>Sample</label><select name="entry" aria-label="Sample"></select>
  <input name="instruction" type="text" class="wide" aria-label="Instruction" placeholder="Instruction">
  <label><input name="nothing" type="checkbox"> Nothing serves</label>
  <button name="deleteEntry">Delete sample</button></div>
<div class="row"><label>Object</label><select name="item" aria-label="Object"></select>
  <input name="name" type="text" class="wide" aria-label="Name" placeholder="Name">
  <select name="kind" aria-label="Type"></select><button name="deleteItem">Delete object</button></div>
<div class="row"><label>Tool</label><button name="add_points">Points</button>
  <button name="add_region">SAM region</button><button name="erase">Erase</button>
  <button name="undo">Undo</button><span name="status" role="status"></span></div>
<div class="row legend" name="legend"></div>
<div class="stage" name="stage"><img name="picture" class="afford-canvas" alt="photo to annotate" draggable="false">
  <svg><g name="points"></g><circle name="reach" r="0" fill="#fff6" stroke="#e53935" stroke-width="1.5"/></svg></div>
<div class="error" name="error" role="alert"></div>`;
const TOOLS = ["add_points", "add_region", "erase"];
const newId = () => Math.random().toString(36).slice(2, 12);

function render({ model, el }) {
  el.classList.add("afford-annotator");
  el.innerHTML = LAYOUT;
  const ui = Object.fromEntries([...el.querySelectorAll("[name]")].map((n) => [n.getAttribute("name"), n]));
  const waiting = new Map(); // ticket → action
  const at = { photo: null, entry: null, item: null };
  let view = { entries: [], problems: [] };
  let folder = { photos: [], colours: [] };
  let tool = TOOLS[0];
  let errors = [];

  const entry = () => view.entries.find((one) => one.id === at.entry);
  const item = () => entry()?.objects.find((one) => one.id === at.item);
  const ownEntry = () =>
    entry() ?? (view.entries.push({ id: at.entry, instruction: "", objects: [], nothing_serves: false }), entry());
  const ownItem = () =>
    item() ?? (ownEntry().objects.push({ id: at.item, name: "", affordance_type: ui.kind.value, points: [] }), item());

  function send(action, details = {}) {
    errors = errors.filter(({ time }) => performance.now() - time < READING_TIME);
    const ticket = newId();
    waiting.set(ticket, action);
    model.send({ action, ticket, photo: at.photo, entry: at.entry, ...details });
    draw();
  }

  function receive(reply) {
    const action = waiting.get(reply.ticket);
    if (!waiting.delete(reply.ticket)) return; // meant for another view of this panel
    if (reply.error) errors.push({ text: `Not saved on ${reply.photo}: ${reply.error}`, time: performance.now() });
    if (reply.photos) listPhotos(reply);
    const option = ui.photo.options[folder.photos.indexOf(reply.photo)];
    if (option) option.text = (reply.is_labelled ? "✓ " : "") + reply.photo;
    if (!waiting.size) {
      view = reply;
      const entryId = reply.entry ?? view.entries[0]?.id ?? newId();
      const hasMoved = at.photo !== reply.photo || at.entry !== entryId;
      Object.assign(at, { photo: reply.photo, entry: entryId });
      if (hasMoved || (action === "undo" && !item())) at.item = entry()?.objects[0]?.id ?? newId();
    }
    draw();
  }

  function listPhotos(reply) {
    folder = reply;
    const labelled = new Set(reply.labelled);
    ui.photo.replaceChildren(...reply.photos.map((p) => new Option((labelled.has(p) ? "✓ " : "") + p, p)));
    ui.kind.replaceChildren(...reply.types.map((kind) => new Option(kind)));
  }

  function fillMenu(menu, things, label, chosen) {
    const options = things.map((one, n) => new Option(`${n + 1}. ${one[label] || "unnamed"}`, one.id));
    const wanted = [...options, new Option("new", "")];
    const key = (all) => JSON.stringify([...all].map((option) => [option.text, option.value]));
    if (key(wanted) !== key(menu.options)) menu.replaceChildren(...wanted); // or an open menu closes
    menu.value = things.some((one) => one.id === chosen) ? chosen : "";
  }

  function fillText(field, text, owner) {
    const isBeingTyped = field.dataset.owner === owner && field.value !== field.dataset.shown;
    if (!isBeingTyped) field.value = field.dataset.shown = text;
    field.dataset.owner = owner;
  }

  function draw() {
    const isHere = view.photo === at.photo;
    const index = folder.photos.indexOf(at.photo);
    ui.photo.selectedIndex = index;
    fillMenu(ui.entry, view.entries, "instruction", at.entry);
    fillMenu(ui.item, entry()?.objects ?? [], "name", at.item);
    fillText(ui.instruction, entry()?.instruction ?? "", `${at.photo}/${at.entry}`);
    fillText(ui.name, item()?.name ?? "", `${at.photo}/${at.entry}/${at.item}`);
    ui.nothing.checked = entry()?.nothing_serves ?? false;
    ui.kind.value = item()?.affordance_type ?? folder.types?.[0];
    const canEdit = isHere && !view.fault && ![...waiting.values()].includes("undo");
    for (const name of ["instruction", "nothing", "item", "name", "kind"]) ui[name].disabled = !canEdit;
    ui.entry.disabled = !isHere;
    ui.deleteEntry.disabled = !entry();
    ui.deleteItem.disabled = !item();
    ui.undo.disabled = !view.can_undo && !waiting.size;
    ui.previous.disabled = index <= 0;
    ui.next.disabled = index >= folder.photos.length - 1;
    for (const name of TOOLS) ui[name].setAttribute("aria-pressed", name === tool);
    Object.assign(ui.bar, { max: folder.photos.length || 1, value: view.photos_labelled ?? 0 });
    ui.progress.textContent = `${index + 1} of ${folder.photos.length} · ${view.photos_labelled ?? 0} labelled`;
    ui.status.textContent = statusText();
    ui.error.textContent = [...new Set([...errors.map(({ text }) => text), view.fault, ...view.problems.slice(0, 5)])].filter(Boolean).join("\n");
    ui.stage.hidden = !(isHere && view.picture);
    ui.stage.inert = !canEdit;
    if (view.picture) ui.picture.src = view.picture;
    drawObjects();
  }

  function statusText() {
    if (waiting.size) return [...waiting.values()].includes("add_region") ? "Working: SAM…" : "Working…";
    if (errors.length) return "An edit was not saved; see below.";
    const isComplete = entry()?.instruction && (entry().nothing_serves || entry().objects.some((o) => o.points.length));
    return `Saved: ${view.samples} complete` + (isComplete ? "" : entry()?.instruction ? "; add points" : "; add an instruction");
  }

  function drawObjects() {
    ui.points.replaceChildren();
    ui.legend.replaceChildren();
    if (!entry() || entry().nothing_serves || !view.shape) return;
    entry().objects.forEach((one, n) => {
      const colour = `rgb(${folder.colours[n % folder.colours.length]})`;
      const key = ui.legend.appendChild(document.createElement("button"));
      key.appendChild(document.createElement("i")).style.background = colour;
      key.append(`${one.name || "unnamed"} (${one.points.length})`);
      key.setAttribute("aria-pressed", one.id === at.item);
      key.onpointerdown = () => (document.activeElement.blur(), (at.item = one.id), draw());
      for (const [x, y] of one.points) {
        const dot = ui.points.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "circle"));
        const style = { cx: `${(100 * x) / view.shape[1]}%`, cy: `${(100 * y) / view.shape[0]}%`, r: 3, fill: colour, stroke: "black" };
        for (const name in style) dot.setAttribute(name, style[name]);
      }
    });
  }

  function openPhoto(photo) {
    Object.assign(at, { photo, entry: null, item: null });
    view = { ...view, photo: null, entries: [], fault: null };
    send("show");
  }

  function openEntry(id) {
    at.entry = id || newId();
    at.item = entry()?.objects[0]?.id ?? newId();
  }

  function onText(field, action, own, property, details) {
    field.onchange = () => {
      const [was, text] = [own()[property], field.value];
      own()[property] = field.dataset.shown = text;
      send(action, { text, was, ...details() });
    };
  }

  ui.photo.onchange = () => openPhoto(ui.photo.value);
  ui.previous.onclick = () => openPhoto(folder.photos[ui.photo.selectedIndex - 1]);
  ui.next.onclick = () => openPhoto(folder.photos[ui.photo.selectedIndex + 1]);
  ui.entry.onchange = () => (openEntry(ui.entry.value), send("show"));
  ui.item.onchange = () => ((at.item = ui.item.value || newId()), draw());
  onText(ui.instruction, "set_instruction", ownEntry, "instruction", () => ({}));
  onText(ui.name, "set_name", ownItem, "name", () => ({ item: at.item }));
  ui.nothing.onchange = () => send("set_nothing_serves", { flag: (ownEntry().nothing_serves = ui.nothing.checked) });
  ui.kind.onchange = () => send("set_type", { item: at.item, kind: (ownItem().affordance_type = ui.kind.value) });
  ui.undo.onclick = () => send("undo");
  for (const name of TOOLS) ui[name].onclick = () => ((tool = name), draw());
  ui.deleteItem.onclick = () => {
    const gone = at.item;
    entry().objects = entry().objects.filter((one) => one.id !== gone);
    openEntry(at.entry);
    send("delete", { item: gone });
  };
  ui.deleteEntry.onclick = () => {
    view.entries = view.entries.filter((one) => one.id !== at.entry);
    send("delete");
    openEntry(view.entries[0]?.id);
    send("show");
  };

  let stroke = null;
  let last = null;
  function extend(event) {
    const box = ui.picture.getBoundingClientRect();
    const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    if (x >= 0 && x < 1 && y >= 0 && y < 1) stroke.push([x, y]);
    last = event;
  }
  ui.picture.onpointerdown = (event) => {
    if (event.button !== 0) return;
    document.activeElement.blur(); // commits what was typed, before the points
    ui.picture.setPointerCapture(event.pointerId);
    stroke = [];
    extend(event);
  };
  ui.picture.onpointermove = (event) => {
    const ring = { cx: event.offsetX, cy: event.offsetY, r: tool === "erase" ? REACH : 0 };
    for (const name in ring) ui.reach.setAttribute(name, ring[name]);
    const moved = stroke ? Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) : 0;
    if (moved >= (tool === "erase" ? REACH / 2 : SPACING)) extend(event);
  };
  ui.picture.onpointerleave = () => ui.reach.setAttribute("r", 0);
  ui.picture.onpointerup = () => {
    const points = stroke;
    stroke = null;
    if (!points?.length) return;
    if (tool === "erase") return send(tool, { points, reach: REACH / ui.picture.clientWidth });
    const drawn = tool === "add_points" ? points : [];
    ownItem().points.push(...drawn.map(([x, y]) => [x * view.shape[1], y * view.shape[0]]));
    send(tool, { item: at.item, points });
  };
  el.onkeydown = (event) => event.stopPropagation(); // or JupyterLab takes keys for its shortcuts

  model.on("msg:custom", receive);
  send("start");
  return () => model.off("msg:custom", receive);
}

export default { render };
