// Turns the shapes, marks partners, and gathers anchors. `data` and `painter` come before it.
const element = id => document.getElementById(id);
const main = document.querySelector("main");
const REACH = 14, CLICK = 4, ZOOM = 0.95;  // the first two in pixels

const camera = { turn: new DOMMatrix(), zoom: ZOOM };
const sides = [...document.querySelectorAll("figure")].map((figure, k) => {
  const [canvas, marks] = figure.querySelectorAll("canvas"), shape = data.shapes[k];
  const positions = new Float32Array(bytes(shape.positions).buffer);
  return { marks, positions, labels: shape.labels, solid: shape.faces !== "", paint: painter(canvas, shape) };
});
const views = data.views.map(view => ({
  ...view,
  partners: view.partners?.map(text => new Int32Array(bytes(text).buffer)),
  confidence: bytes(view.confidence ?? ""),
}));
let view = views[0];
let pointed = null, pending = null;  // each a side and a point
let anchors = [];  // pairs of points

// Pixels from the left and from the top, and towards the viewer.
function projector({ marks, positions }) {
  const { clientWidth: width, clientHeight: height } = marks;
  const t = camera.turn.toFloat32Array(), half = Math.min(width, height) * camera.zoom / 2;
  return point => {
    const x = positions[3 * point], y = positions[3 * point + 1], z = positions[3 * point + 2];
    const along = k => half * (t[k] * x + t[4 + k] * y + t[8 + k] * z + t[12 + k]);
    return [width / 2 + along(0), height / 2 - along(1), along(2)];
  };
}

// The point under the pointer. On a surface, only the side that faces the viewer counts.
function pick({ clientX, clientY }) {
  for (const [side, shape] of sides.entries()) {
    const box = shape.marks.getBoundingClientRect(), project = projector(shape);
    const x = clientX - box.left, y = clientY - box.top;
    if (x < 0 || y < 0 || x > box.width || y > box.height) continue;
    const spacing = Math.min(box.width, box.height) * camera.zoom / Math.sqrt(shape.labels.length);
    const reach = Math.max(REACH, shape.solid ? spacing : 0), near = [];
    for (let point = 0; point < shape.labels.length; point++) {
      const [u, v, depth] = project(point), gap = Math.hypot(u - x, v - y);
      if (gap <= reach) near.push({ side, point, gap, depth });
    }
    const front = near.reduce((most, each) => Math.max(most, each.depth), -Infinity);
    const seen = near.filter(each => !shape.solid || each.depth > front - 2 * reach);
    return seen.sort((a, b) => a.gap - b.gap)[0] ?? null;
  }
  return null;
}

// The pointed point and its partner, as [source, target]; -1 where there is none.
function pointedPair() {
  if (!pointed) return [-1, -1];
  const partner = view.partners?.[pointed.side][pointed.point] ?? -1;
  return pointed.side ? [partner, pointed.point] : [pointed.point, partner];
}

function describe([source, target]) {
  if (!pointed) return pending ? `Now click its partner in the ${pending.side ? "source" : "target"}.` : "";
  const name = sides[pointed.side].labels[pointed.point];
  if (!view.partners) return name;
  if (source < 0 || target < 0) return `${name} has no partner here`;
  return `${sides[0].labels[source]} → ${sides[1].labels[target]}, confidence ${view.confidence[source]}%`;
}

function mark() {
  const pair = pointedPair();
  for (const [side, shape] of sides.entries()) {
    const pen = shape.marks.getContext("2d"), project = projector(shape);
    shape.marks.width = shape.marks.clientWidth * devicePixelRatio;
    shape.marks.height = shape.marks.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "bold 12px system-ui", textAlign: "center", textBaseline: "middle" });
    const ring = (point, text) => {
      const [x, y] = project(point);
      pen.beginPath();
      pen.arc(x, y, 9, 0, 2 * Math.PI);
      for (const [strokeStyle, lineWidth] of [["#fff", 5], ["#000", 2]]) Object.assign(pen, { strokeStyle, lineWidth }).stroke();
      if (!text) return;
      Object.assign(pen, { fillStyle: "#fff" }).fill();
      Object.assign(pen, { fillStyle: "#000" }).fillText(text, x, y + 1);
    };
    anchors.forEach((anchor, k) => ring(anchor[side], `${k + 1}`));
    if (pending?.side === side) ring(pending.point, "?");
    if (pair[side] >= 0) ring(pair[side]);
  }
  element("pointed").textContent = sides[0].paint ? describe(pair) : "This browser has no WebGL 2.";
  element("note").textContent = view.note;
  element("download").textContent = `Download ${anchors.length} anchor${anchors.length === 1 ? "" : "s"}`;
  element("download").disabled = !anchors.length;
  element("undo").disabled = !anchors.length && !pending;
}

function move(right = 0, down = 0, closer = 1) {
  camera.turn = new DOMMatrix().rotate(down, right, 0).multiply(camera.turn);
  camera.zoom = Math.min(Math.max(camera.zoom * closer, 0.2), 50);
  sides.forEach((side, k) => side.paint?.(camera, view.colours[k]));
  mark();
}

function shift(right, down) {
  const half = Math.min(sides[0].marks.clientWidth, sides[0].marks.clientHeight) * camera.zoom / 2;
  camera.turn = new DOMMatrix().translate(right / half, -down / half).multiply(camera.turn);
  move();
}

// A new anchor replaces any that shares one of its ends.
function choose(clicked) {
  if (!clicked || !view.partners) return;
  if (!pending || pending.side === clicked.side) return void (pending = clicked);
  const pair = clicked.side ? [pending.point, clicked.point] : [clicked.point, pending.point];
  anchors = [...anchors.filter(old => old[0] !== pair[0] && old[1] !== pair[1]), pair];
  pending = null;
}

function download() {
  const cell = (point, side) => `"${sides[side].labels[point].replaceAll('"', '""')}"`;
  const lines = ["source,target", ...anchors.map(pair => pair.map(cell).join(","))];
  const href = URL.createObjectURL(new Blob([lines.join("\n") + "\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "anchors.csv" }).click();
}

const KEYS = { ArrowLeft: [-10], ArrowRight: [10], ArrowUp: [0, -10], ArrowDown: [0, 10], "+": [0, 0, 1.2], "=": [0, 0, 1.2], "-": [0, 0, 1 / 1.2] };
let dragged = 0;
main.onpointerdown = event => { main.setPointerCapture(event.pointerId); dragged = 0; };
main.onpointermove = event => {
  if (!event.buttons) { pointed = pick(event); return mark(); }
  dragged += Math.hypot(event.movementX, event.movementY);
  if (dragged <= CLICK) return;
  if (event.shiftKey) shift(event.movementX, event.movementY);
  else move(event.movementX / 2, event.movementY / 2);
};
main.onpointerup = event => { if (dragged <= CLICK && !event.button) choose(pointed = pick(event)); mark(); };
main.onpointerleave = () => { pointed = null; mark(); };
main.onwheel = event => { event.preventDefault(); move(0, 0, event.deltaY < 0 ? 1.1 : 1 / 1.1); };
onkeydown = event => { if (KEYS[event.key] && event.target !== element("view")) move(...KEYS[event.key]); };
onresize = () => move();
element("reset").onclick = () => { Object.assign(camera, { turn: new DOMMatrix(), zoom: ZOOM }); move(); };
element("undo").onclick = () => { if (pending) pending = null; else anchors.pop(); mark(); };
element("download").onclick = download;
element("view").append(...views.map(each => new Option(each.name)));
element("view").onchange = event => { view = views[event.target.selectedIndex]; move(); };
document.querySelectorAll(".pairs").forEach(each => { each.hidden = !view.partners; });
mark();  // which fills the header, and so settles the canvases' size
move();
