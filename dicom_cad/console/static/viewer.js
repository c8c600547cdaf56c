// Scrolls through the slices of a case.

import { isTyping } from "./console.js";

const viewer = document.getElementById("viewer");
const [picture, image, caption, strip, slider, overlay, toKey] = [
  ".picture", "img", "output", "svg", "[type=range]", "[type=checkbox]", "button",
].map((selector) => viewer.querySelector(selector));

let slices = [];
const pictures = new Map();

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

// Held in memory: the browser is told to keep no patient's picture on disk.
function load(index, withOverlay) {
  const url = `${viewer.dataset.slices}/${index}.jpg?overlay=${withOverlay}`;
  if (!pictures.has(url)) {
    const loading = get(url).then((response) => response.blob()).then(URL.createObjectURL);
    loading.catch(() => pictures.delete(url));
    pictures.set(url, loading);
  }
  return pictures.get(url);
}

const wanted = () => `${slider.value} ${overlay.checked}`;
let showing = false;

// One picture at a time, and always the one wanted now, so that a fast scroll queues nothing up.
async function show() {
  if (showing || !slices.length) return;
  showing = true;
  try {
    while (image.dataset.shown !== wanted()) {
      const [slice, state] = [slices[slider.value], wanted()];
      image.src = await load(slice.index, overlay.checked);
      image.dataset.shown = state;
      image.alt = slider.ariaValueText = slice.name;
      caption.value = `${slice.name[0].toUpperCase()}${slice.name.slice(1)} · ${slices.length} slices`;
    }
  } catch (error) {
    caption.value = error.message;
  }
  showing = false;
}

function go(index) {
  slider.value = index;
  show();
}

async function loadAhead() {
  const withOverlay = overlay.checked;
  const distance = (slice) => Math.abs(slice.index - slider.value);
  for (const slice of slices.toSorted((a, b) => distance(a) - distance(b))) {
    if (overlay.checked !== withOverlay) return;
    await load(slice.index, withOverlay).catch(() => {});
  }
}

function drawStrip() {
  viewer.style.setProperty("--slices", slices.length);
  for (const slice of slices) {
    const bar = document.createElementNS(strip.namespaceURI, "rect");
    const height = 0.12 + 0.76 * slice.heat;
    const shape = { x: slice.index + 0.1, y: (1 - height) / 2, width: 0.8, height, class: slice.has_finding ? "finding" : "" };
    for (const [name, value] of Object.entries(shape)) bar.setAttribute(name, value);
    strip.append(bar);
  }
}

// A wheel's notch is one slice; a touchpad's small steps add up to one.
let travelled = 0;
function travel(pixels, perSlice) {
  travelled += pixels;
  const steps = Math.trunc(travelled / perSlice);
  travelled -= steps * perSlice;
  if (steps) go(slider.valueAsNumber - steps);
}

picture.addEventListener("wheel", (event) => {
  if (event.ctrlKey) return;
  event.preventDefault();
  travel(event.deltaMode ? Math.sign(event.deltaY) * 40 : Math.max(-40, Math.min(40, event.deltaY)), 40);
}, { passive: false });
picture.addEventListener("pointerdown", (event) => picture.setPointerCapture(event.pointerId));
picture.addEventListener("pointermove", (event) => event.buttons && travel(event.movementY, 10));

document.addEventListener("keydown", (event) => {
  const step = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 }[event.key];
  if (step && !isTyping(event)) {
    event.preventDefault();
    go(slider.valueAsNumber + step);
  }
});
slider.addEventListener("input", show);
overlay.addEventListener("change", () => show().then(loadAhead));
const goToKeySlice = () => go(slices.findIndex((slice) => slice.is_key));
toKey.addEventListener("click", goToKeySlice);

try {
  slices = await (await get(viewer.dataset.slices)).json();
  drawStrip();
  goToKeySlice();
  loadAhead();
} catch (error) {
  caption.value = error.message;
}
