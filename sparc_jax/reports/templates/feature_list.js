// The table of features: search, sorting, pagination and the selection, which the URL's fragment identifies.

const PAGE_SIZE = 200;
const KEY_STEPS = { ArrowUp: -1, ArrowDown: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity };
const PROBABILITY_COLUMN = {
  title: "Prob.",
  description: "Probability of the best candidate",
  width: 48,
  decimals: 3,
  isDescending: true,
  getValue: ({ best }) => best?.probability,
};
const COLUMNS = [
  { title: "Feature", getValue: ({ id }) => id },
  { title: "m/z", width: 68, decimals: 4, getValue: ({ mz }) => mz },
  { title: "RT", description: "Retention time in minutes", width: 42, decimals: 2, getValue: (f) => f.retentionTime },
  { title: "Candidate", description: "Best candidate", getValue: ({ best }) => best?.name },
  { title: "Adduct", width: 66, getValue: ({ best }) => best?.adduct },
  { title: "Score", width: 46, decimals: 3, isDescending: true, getValue: ({ best }) => best?.score },
  PROBABILITY_COLUMN,
  {
    title: "Formula",
    description: "Probability of the best candidate's formula",
    width: 62,
    decimals: 3,
    isDescending: true,
    getValue: ({ best }) => best?.formulaProbability,
  },
  { title: "q", description: "q-value", width: 42, decimals: 3, getValue: ({ qValue }) => qValue },
  { title: "Level", description: "Annotation level", width: 44, getValue: ({ annotationLevel }) => annotationLevel },
  {
    title: "Tied",
    description: "Number of candidates that are tied with the best",
    width: 38,
    isDescending: true,
    getValue: ({ tiedCount }) => tiedCount || null,
  },
];

const collator = new Intl.Collator(undefined, { numeric: true });
const payload = await loadPayload();
const features = payload.features.map(prepareFeature);
const state = {
  sortColumn: PROBABILITY_COLUMN,
  isDescending: true,
  results: [], // the features that match the search, in sorted order
  pageIndex: null,
  selected: null,
  isSelectionProvisional: false, // whether the next provisional selection replaces the current history entry
};

async function loadPayload() {
  const text = atob(getElement("payload").textContent);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function prepareFeature(feature) {
  const terms = feature.candidates.flatMap(({ id, name, formula, adduct, inchikey, evidence }) => {
    return [id, name, formula, adduct, inchikey, evidence];
  });
  return {
    ...feature,
    best: feature.candidates[0],
    link: `#${new URLSearchParams({ feature: feature.id })}`,
    searchText: [feature.id, ...terms, ...feature.tiedNames].join(" ").toLowerCase(),
  };
}

// Search and sorting

/** Return a predicate for one search term. A number also matches an m/z that is near it, rounds to it or starts with it. */
function buildTermFilter(term, toleranceDa) {
  const number = /^\d+(?:[.,](\d*))?$/.exec(term);
  if (!number) return (feature) => feature.searchText.includes(term);
  const [text, decimals] = [term.replace(",", "."), number[1]?.length ?? 0];
  const maxErrorDa = Math.max(toleranceDa, 0.5 * 10 ** -decimals) + 1e-9;
  const prefix = text.includes(".") ? text : `${text}.`;
  return ({ mz, searchText }) => {
    return Math.abs(mz - Number(text)) <= maxErrorDa || mz.toFixed(4).startsWith(prefix) || searchText.includes(term);
  };
}

function compareFeatures(first, second) {
  const [a, b] = [state.sortColumn.getValue(first), state.sortColumn.getValue(second)];
  if (a == null || b == null) return (a == null) - (b == null); // missing values come last in either direction
  const order = typeof a === "number" ? a - b : collator.compare(a, b);
  return state.isDescending ? -order : order;
}

/** Filter and sort the features, and show the page that has the selection. */
function updateResults() {
  const toleranceDa = getElement("tolerance").valueAsNumber || 0;
  const terms = getElement("search").value.toLowerCase().split(/\s+/);
  const filters = terms.map((term) => buildTermFilter(term, toleranceDa));
  state.results = features.filter((feature) => filters.every((filter) => filter(feature))).sort(compareFeatures);
  const direction = state.isDescending ? "descending" : "ascending";
  for (const column of COLUMNS) column.heading.setAttribute("aria-sort", column === state.sortColumn ? direction : "none");
  showPage(getPageIndex(state.selected));
  revealSelection();
}

function applySearch() {
  updateResults();
  if (state.results.length && !state.results.includes(state.selected)) navigateTo(state.results[0], true);
}

function sortBy(column) {
  state.isDescending = column === state.sortColumn ? !state.isDescending : Boolean(column.isDescending);
  state.sortColumn = column;
  updateResults();
}

// The table

function getPageIndex(feature) {
  return Math.floor(Math.max(0, state.results.indexOf(feature)) / PAGE_SIZE);
}

function showPage(pageIndex) {
  const start = pageIndex * PAGE_SIZE;
  const pageFeatures = state.results.slice(start, start + PAGE_SIZE);
  const end = start + pageFeatures.length;
  state.pageIndex = pageIndex;
  getElement("features").replaceChildren(...pageFeatures.map((feature) => (feature.row ??= createFeatureRow(feature))));
  getElement("table-viewport").scrollTop = 0;
  getElement("position").textContent = end ? `${start + 1}–${end} of ${state.results.length}` : "No feature matches";
  getElement("previous").disabled = pageIndex === 0;
  getElement("next").disabled = end === state.results.length;
}

function createFeatureRow(feature) {
  const cells = COLUMNS.map(({ getValue, decimals }) => {
    const value = getValue(feature);
    const text = (decimals ? value?.toFixed(decimals) : value) ?? "";
    return createHtml("td", { title: text }, text);
  });
  cells[0].replaceChildren(createHtml("a", { href: feature.link, tabindex: -1 }, feature.id));
  const row = createHtml("tr", { tabindex: -1 }, ...cells);
  row.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // the browser opens the link in another tab or window
    event.preventDefault();
    navigateTo(feature);
    row.focus();
  });
  return row;
}

function createHeading(column) {
  column.heading = createHtml("th", { title: column.description ?? column.title }, createHtml("button", {}, column.title));
  if (column.width) column.heading.style.width = `${column.width}px`;
  column.heading.addEventListener("click", () => sortBy(column));
  return column.heading;
}

// The selection

/** Mark the selected row, make it the table's tab stop, and scroll it into view, unless the search hides it. */
function revealSelection() {
  const { selected } = state;
  if (!state.results.includes(selected)) return;
  if (getPageIndex(selected) !== state.pageIndex) showPage(getPageIndex(selected));
  populateElement(selected.row, { "aria-current": true, tabindex: 0 }, []);
  selected.row.scrollIntoView({ block: "nearest" });
}

function selectFeature(feature) {
  if (state.selected?.row) populateElement(state.selected.row, { "aria-current": false, tabindex: -1 }, []);
  state.selected = feature;
  revealSelection();
  document.title = `${feature ? `${feature.id} · ` : ""}Candidate ranking · sparc-jax`;
  showDetail(feature ? renderFeature(feature, payload.drawings) : [createHtml("h3", {}, "This link names no feature of the report.")]);
}

/** Select a feature and add it to the history. Consecutive provisional selections, as in typing, share one entry. */
function navigateTo(feature, isProvisional = false) {
  if (feature === state.selected) {
    state.isSelectionProvisional &&= isProvisional;
    revealSelection();
    return;
  }
  if (isProvisional && state.isSelectionProvisional) history.replaceState(null, "", feature.link);
  else history.pushState(null, "", feature.link);
  state.isSelectionProvisional = isProvisional;
  selectFeature(feature);
}

/** Select the feature that the URL names, or the first if it names none. A search that hides it is cleared. */
function selectLinkedFeature() {
  if (!location.hash && state.results.length) history.replaceState(null, "", state.results[0].link);
  const link = `#${new URLSearchParams(location.hash.slice(1))}`;
  const feature = features.find((candidate) => candidate.link === link) ?? null;
  if (feature && !state.results.includes(feature)) {
    getElement("search").value = "";
    updateResults();
  }
  state.isSelectionProvisional = false;
  selectFeature(feature);
}

function handleListKey(event) {
  const step = KEY_STEPS[event.key];
  const isTextEditing = event.target.id === "tolerance" || (event.target.id === "search" && !Number.isFinite(step));
  if (!step || isTextEditing || event.altKey || event.ctrlKey || event.metaKey || !state.results.length) return;
  event.preventDefault();
  const index = Math.min(Math.max(state.results.indexOf(state.selected) + step, 0), state.results.length - 1);
  navigateTo(state.results[index], event.repeat);
  if (event.target.id !== "search") state.selected.row.focus();
}

getElement("headings").append(...COLUMNS.map(createHeading));
getElement("search").addEventListener("input", applySearch);
getElement("tolerance").addEventListener("input", applySearch);
getElement("previous").addEventListener("click", () => showPage(state.pageIndex - 1));
getElement("next").addEventListener("click", () => showPage(state.pageIndex + 1));
getElement("list").addEventListener("keydown", handleListKey);
addEventListener("hashchange", selectLinkedFeature);
history.scrollRestoration = "manual";
updateResults();
selectLinkedFeature();
