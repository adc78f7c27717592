// The pane that shows the selected feature and its leading candidates.

const ANNOTATION_LEVELS = {
  1: "confirmed structure",
  2: "probable structure",
  3: "tentative candidate",
  4: "molecular formula",
  5: "exact mass",
};

/** Replace the pane's content, and scroll to its top. */
function showDetail(elements) {
  hideTooltip();
  getElement("structure-dialog").close();
  getElement("detail").replaceChildren(...elements);
  getElement("detail").scrollTop = 0;
}

function createParagraph(parts, attributes = {}) {
  return createHtml("p", attributes, parts.filter(Boolean).join(" · "));
}

function renderFeature(feature, drawings) {
  const plots = new PlotGroup(feature);
  const elements = [
    createHtml("div", { class: "toolbar" }, createHtml("h2", { title: feature.id }, feature.id), plots.resetButton),
    createParagraph([
      `m/z ${feature.mz.toFixed(4)}`,
      feature.retentionTime !== null && `${feature.retentionTime.toFixed(2)} min`,
      `level ${feature.annotationLevel} (${ANNOTATION_LEVELS[feature.annotationLevel]})`,
      feature.qValue !== null && `q-value ${feature.qValue.toFixed(3)}`,
      `candidates scored: ${feature.candidateCount}`,
      feature.isotopeOf && `carbon-13 peak of ${feature.isotopeOf}`,
    ]),
  ];
  if (!feature.candidates.length) {
    const cause = feature.candidateCount ? "No candidate explains any fragment." : "No candidate fits the precursor.";
    return [...elements, createHtml("h3", {}, cause), createHtml("div", { class: "figures" }, plots.addPlot())];
  }
  if (feature.tiedCount) {
    const omittedCount = feature.tiedCount - feature.tiedNames.length;
    const names = feature.tiedNames.join("; ") + (omittedCount ? ` and ${omittedCount} more` : "");
    elements.push(createHtml("p", { id: "tied" }, `Tied with the best candidate: ${names}`));
  }
  const legend = `Blue and black peaks were matched within ${feature.tolerance} Da, grey ones were not. Drag to zoom.`;
  return [
    ...elements,
    ...renderDiscriminatingPeaks(feature),
    createHtml("p", { class: "hint" }, legend),
    ...feature.candidates.map((candidate) => renderCandidate(feature, candidate, plots, drawings[candidate.inchikey])),
  ];
}

function renderDiscriminatingPeaks(feature) {
  const candidates = feature.candidates.slice(0, 2);
  if (candidates.length < 2) return [];
  if (!feature.discriminatingPeaks.length) {
    return [createHtml("h3", {}, "No measured peak separates the first two candidates.")];
  }
  const createRow = (tag, cells) => createHtml("tr", {}, ...cells.map((cell) => createHtml(tag, { title: cell }, cell)));
  const headings = ["m/z", "Ion", "Measured", ...candidates.map(({ rank, name }) => `${rank}. ${name}`)];
  const rows = feature.discriminatingPeaks.map((index) => {
    const [mz, height] = feature.peaks[index];
    const partners = candidates.map(({ peaks }) => peaks.find(([, , , partnerIndex]) => partnerIndex === index));
    const formula = partners.map((peak) => peak?.[2]).find(Boolean) ?? "";
    const heights = partners.map((peak) => (peak ? `${peak[1]}%` : "not matched"));
    return createRow("td", [mz.toFixed(4), formula, `${height}%`, ...heights]);
  });
  return [
    createHtml("h3", {}, "Peaks that separate the first two candidates (orange dots)"),
    createHtml("table", { id: "discriminating-peaks" }, createRow("th", headings), ...rows),
  ];
}

function renderCandidate(feature, candidate, plots, drawing) {
  const matchedCount = candidate.peaks.filter(([, , , partnerIndex]) => partnerIndex >= 0).length;
  const figures = createHtml("div", { class: "figures" }, plots.addPlot(candidate));
  if (drawing) figures.append(renderStructure(candidate, drawing));
  const suffix = candidate.isStatedStructure ? " (the stated structure)" : "";
  return createHtml(
    "article",
    {},
    createHtml("h3", {}, `${candidate.rank}. ${candidate.name}${suffix}`),
    createParagraph([
      `probability ${candidate.probability.toFixed(3)}`,
      `${candidate.formula} ${candidate.adduct}, ${candidate.ppmError} ppm`,
      `formula probability ${candidate.formulaProbability.toFixed(3)}`,
    ]),
    createParagraph([
      `score ${candidate.score.toFixed(3)}`,
      `${matchedCount} of ${feature.peaks.length} peaks matched`,
      `${Math.round(100 * candidate.explainedIntensity)}% of the intensity`,
      `evidence: ${candidate.evidence}`,
    ]),
    figures,
    createParagraph([candidate.id !== candidate.name && candidate.id, candidate.inchikey, candidate.smiles], { class: "code" }),
  );
}

/** Return a thumbnail that opens the structure in a dialog. A click anywhere, or Escape, closes it. */
function renderStructure(candidate, drawing) {
  const source = `data:image/svg+xml,${encodeURIComponent(drawing)}`;
  const createImage = () => createHtml("img", { src: source, alt: `Structure of ${candidate.name}` });
  const button = createHtml("button", { class: "structure", title: "Enlarge" }, createImage());
  button.addEventListener("click", () => {
    const dialog = getElement("structure-dialog");
    dialog.replaceChildren(createHtml("h3", {}, candidate.name), createImage(), createHtml("button", {}, "Close"));
    dialog.showModal();
  });
  return button;
}

getElement("structure-dialog").addEventListener("click", (event) => event.currentTarget.close());
