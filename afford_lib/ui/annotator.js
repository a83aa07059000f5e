// A picture that reports clicks, and the path of a drag, as shares of its width and height.
function render({ model, el }) {
  const picture = document.createElement("img");
  picture.className = "afford-canvas";
  picture.alt = "photo to annotate";
  picture.draggable = false;
  picture.style.cssText = "max-width:100%;cursor:crosshair;touch-action:none;user-select:none";
  const show = () => (picture.src = model.get("picture"));
  show();
  model.on("change:picture", show);

  const SPACING = 10; // screen pixels between the points of a drag
  let stroke = null;
  let last = null;
  const add = (event) => {
    const box = picture.getBoundingClientRect();
    const x = (event.clientX - box.left) / box.width;
    const y = (event.clientY - box.top) / box.height;
    if (x >= 0 && x < 1 && y >= 0 && y < 1) stroke.push([x, y]);
    last = event;
  };
  picture.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    picture.setPointerCapture(event.pointerId);
    stroke = [];
    add(event);
  });
  picture.addEventListener("pointermove", (event) => {
    if (stroke && Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) >= SPACING) {
      add(event);
    }
  });
  picture.addEventListener("pointerup", () => {
    if (stroke?.length) model.send({ points: stroke });
    stroke = null;
  });
  el.appendChild(picture);
}

export default { render };
