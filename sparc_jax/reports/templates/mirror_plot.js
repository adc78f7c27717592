// Mirror plots on a square-root scale. All plots of one feature share an m/z range, which dragging narrows.

const PLOT = { width: 480, height: 196, left: 46, right: 462, baseline: 90, maxPeakLength: 72 };
const MAX_LABEL_COUNT = 8;
const MIN_DRAG_WIDTH = 4;
const MAX_HOVER_DISTANCE = 10;
const MIN_MZ_SPAN = 0.01;

/** Return the two halves of a plot, each with its peaks from strongest to weakest. `candidate` may be undefined. */
function buildHalves(feature, candidate) {
  const expected = (candidate?.peaks ?? []).map(([mz, height, formula, partnerIndex]) => {
    return { mz, height, formula, partnerIndex, partnerMz: feature.peaks[partnerIndex]?.[0] };
  });
  const measured = feature.peaks.map(([mz, height], index) => {
    const partner = expected.find((peak) => peak.partnerIndex === index);
    return { mz, height, formula: partner?.formula, partnerMz: partner?.mz };
  });
  return [
    { name: "expected", sign: -1, peaks: expected.toSorted((a, b) => b.height - a.height) },
    { name: "measured", sign: 1, peaks: measured },
  ];
}

/** The plots of one feature. */
class PlotGroup {
  constructor(feature) {
    const peaks = [feature, ...feature.candidates].flatMap((spectrum) => spectrum.peaks);
    const lowestMz = Math.min(feature.mz - 40, ...peaks.map(([mz]) => mz));
    this.feature = feature;
    this.fullRange = [Math.max(0, lowestMz - 15), 1.02 * feature.mz];
    this.range = this.fullRange;
    this.plots = [];
    this.resetButton = createHtml("button", { id: "reset-zoom", disabled: "" }, "Reset zoom");
    this.resetButton.addEventListener("click", () => this.setRange(this.fullRange));
  }

  addPlot(candidate) {
    const plot = new MirrorPlot(this, buildHalves(this.feature, candidate));
    this.plots.push(plot);
    return plot.element;
  }

  setRange(range) {
    this.range = range;
    this.resetButton.disabled = range === this.fullRange;
    for (const plot of this.plots) plot.render();
  }

  convertMzToX(mz) {
    const [low, high] = this.range;
    return PLOT.left + ((mz - low) / (high - low)) * (PLOT.right - PLOT.left);
  }

  convertXToMz(x) {
    const [low, high] = this.range;
    return low + ((x - PLOT.left) / (PLOT.right - PLOT.left)) * (high - low);
  }

  isVisible(mz) {
    return mz >= this.range[0] && mz <= this.range[1];
  }
}

class MirrorPlot {
  constructor(group, halves) {
    this.group = group;
    this.halves = halves;
    this.dragStartX = null;
    const viewBox = `0 0 ${PLOT.width} ${PLOT.height}`;
    this.element = createSvg("svg", { class: "plot", viewBox, role: "img", "aria-label": "Mirror plot" });
    this.element.addEventListener("pointerdown", (event) => this.startDrag(event));
    this.element.addEventListener("pointermove", (event) => this.movePointer(event));
    this.element.addEventListener("pointerup", (event) => this.endDrag(event));
    this.element.addEventListener("pointercancel", () => this.cancelDrag());
    this.element.addEventListener("pointerleave", hideTooltip);
    this.element.addEventListener("dblclick", () => group.setRange(group.fullRange));
    this.render();
  }

  render() {
    const { group } = this;
    const markers = group.feature.discriminatingPeaks
      .map((index) => group.feature.peaks[index][0])
      .filter((mz) => group.isVisible(mz))
      .map((mz) => createSvg("circle", { cx: group.convertMzToX(mz), cy: PLOT.baseline, r: 3 }));
    const halves = this.halves.flatMap((half) => this.renderHalf(half));
    this.selection = createSvg("rect", { class: "selection", y: 0, height: PLOT.height - 18, width: 0 });
    this.element.replaceChildren(...this.renderMzAxis(), ...halves, ...markers, this.selection);
  }

  renderMzAxis() {
    const { group } = this;
    const [low, high] = group.range;
    const bottom = PLOT.height - 14;
    const magnitude = 10 ** Math.floor(Math.log10((high - low) / 8));
    const step = magnitude * [1, 2, 5, 10].find((factor) => (high - low) / (factor * magnitude) <= 8);
    const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
    const elements = [
      createSvg("line", { x1: PLOT.left, x2: PLOT.right, y1: PLOT.baseline, y2: PLOT.baseline }),
      createSvg("text", { x: 0, y: bottom + 11 }, "m/z"),
    ];
    for (let index = Math.ceil(low / step); index * step <= high; index++) {
      const x = group.convertMzToX(index * step);
      const attributes = { class: "tick", x, y: bottom + 11, "text-anchor": "middle" };
      elements.push(createSvg("line", { x1: x, x2: x, y1: bottom - 4, y2: bottom }));
      elements.push(createSvg("text", attributes, (index * step).toFixed(decimals)));
    }
    if (group.isVisible(group.feature.mz)) {
      const x = group.convertMzToX(group.feature.mz);
      elements.push(createSvg("line", { class: "precursor", x1: x, x2: x, y1: 12, y2: bottom - 4 }));
      elements.push(createSvg("text", { x: x + 16, y: 9, "text-anchor": "end" }, "precursor"));
    }
    return elements;
  }

  /** Draw one half, scaled to its strongest visible peak. A label is omitted if it would cover a stronger peak or its label. */
  renderHalf({ name, sign, peaks }) {
    const visiblePeaks = peaks.filter((peak) => this.group.isVisible(peak.mz));
    const maxHeight = visiblePeaks[0]?.height ?? 100;
    const convertHeightToY = (height) => PLOT.baseline + sign * PLOT.maxPeakLength * Math.sqrt(height / maxHeight);
    const transform = `translate(9 ${convertHeightToY(maxHeight / 4)}) rotate(-90)`;
    const elements = [createSvg("text", { transform, "text-anchor": "middle" }, name)];
    for (const height of [maxHeight / 4, maxHeight]) {
      const attributes = { x: PLOT.left - 2, y: convertHeightToY(height) + 4, "text-anchor": "end" };
      elements.push(createSvg("text", attributes, `${Number(height.toPrecision(2))}%`));
    }
    const labels = [];
    for (const peak of visiblePeaks) {
      const [x, y] = [this.group.convertMzToX(peak.mz), convertHeightToY(peak.height)];
      const classes = `peak ${name}${peak.partnerMz === undefined ? "" : " matched"}`;
      elements.unshift(createSvg("line", { class: classes, x1: x, x2: x, y1: PLOT.baseline, y2: y }));
      const text = (name === "expected" && peak.formula) || peak.mz.toFixed(3);
      const overlaps = (other) => Math.abs(other.x - x) < 3.5 * (other.text + text).length && Math.abs(other.y - y) < 11;
      const isCovered = (other) => other.height > peak.height && Math.abs(this.group.convertMzToX(other.mz) - x) < 3 * text.length;
      if (labels.length < MAX_LABEL_COUNT && !labels.some(overlaps) && !visiblePeaks.some(isCovered)) {
        labels.push({ x, y, text });
      }
    }
    for (const { x, y, text } of labels) {
      elements.push(createSvg("text", { class: "label", x, y: y + (sign < 0 ? -3 : 10), "text-anchor": "middle" }, text));
    }
    return elements;
  }

  /** Return the pointer's position in the plot's coordinates, with x limited to the m/z axis. */
  getPointerPosition(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.element.getScreenCTM().inverse());
    return { x: Math.min(Math.max(x, PLOT.left), PLOT.right), y };
  }

  startDrag(event) {
    if (event.button !== 0) return;
    this.dragStartX = this.getPointerPosition(event).x;
    this.element.setPointerCapture(event.pointerId);
    hideTooltip();
  }

  movePointer(event) {
    const { x, y } = this.getPointerPosition(event);
    if (this.dragStartX !== null) {
      populateElement(this.selection, { x: Math.min(x, this.dragStartX), width: Math.abs(x - this.dragStartX) }, []);
      return;
    }
    const { name, peaks } = this.halves[y < PLOT.baseline ? 0 : 1];
    const getDistance = (peak) => Math.abs(this.group.convertMzToX(peak.mz) - x);
    const [nearest] = peaks
      .filter((peak) => this.group.isVisible(peak.mz) && getDistance(peak) <= MAX_HOVER_DISTANCE)
      .sort((a, b) => Math.floor(getDistance(a)) - Math.floor(getDistance(b))); // within a pixel, the strongest
    if (nearest) showTooltip(describePeak(name, nearest), event);
    else hideTooltip();
  }

  endDrag(event) {
    if (this.dragStartX === null) return;
    const [left, right] = [this.dragStartX, this.getPointerPosition(event).x].sort((a, b) => a - b);
    this.cancelDrag();
    if (right - left < MIN_DRAG_WIDTH) return;
    const [low, high] = [left, right].map((x) => this.group.convertXToMz(x));
    const padding = Math.max(0, MIN_MZ_SPAN - (high - low)) / 2;
    this.group.setRange([low - padding, high + padding]);
  }

  cancelDrag() {
    this.dragStartX = null;
    this.selection.setAttribute("width", 0);
  }
}

function describePeak(halfName, { mz, height, formula, partnerMz }) {
  let status = "not matched";
  if (partnerMz !== undefined) {
    const errorDa = halfName === "measured" ? mz - partnerMz : partnerMz - mz;
    status = formula ? `matched, error ${(1000 * errorDa).toFixed(1)} mDa` : "matched";
  }
  return [`${halfName} m/z ${mz.toFixed(4)}, ${height}%`, formula, status].filter(Boolean).join("\n");
}

function showTooltip(text, { clientX, clientY }) {
  const tooltip = getElement("tooltip");
  tooltip.textContent = text;
  tooltip.hidden = false;
  tooltip.style.left = `${Math.min(clientX + 12, innerWidth - tooltip.offsetWidth - 4)}px`;
  tooltip.style.top = `${Math.min(clientY + 12, innerHeight - tooltip.offsetHeight - 4)}px`;
}

function hideTooltip() {
  getElement("tooltip").hidden = true;
}
