// Sends a file in pieces: Jupyter's websocket drops the connection at a message of 10 MiB.
const PIECE = 1 << 20;

function render({ model, el }) {
  const button = Object.assign(document.createElement("button"), { textContent: "Upload" });
  button.className = "jupyter-button widget-button";
  const input = Object.assign(document.createElement("input"), { type: "file", hidden: true });
  input.accept = model.get("accept");
  button.onclick = () => input.click();
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    const { name, size } = file;
    const end = size > model.get("limit") ? 0 : size; // the kernel says why, without the bytes
    button.disabled = true;
    try {
      for (let start = 0; start === 0 || start < end; start += PIECE) {
        const piece = await file.slice(start, Math.min(start + PIECE, end)).arrayBuffer();
        model.send({ name, size, start }, undefined, [piece]);
      }
    } finally {
      button.disabled = false;
      input.value = ""; // so that the same file can be chosen again
    }
  };
  el.append(button, input);
}

export default { render };
