// Start each part that this run's page has.

function startColourScheme() {
  const [root, button] = [document.documentElement, byId("theme")];
  const system = matchMedia("(prefers-color-scheme: dark)");
  function use(isDark) {
    root.dataset.theme = isDark ? "dark" : "light";
    button.textContent = isDark ? "Light" : "Dark";
    emit("scheme");
  }
  // The choice outlasts a reload. A notebook's frame has no storage.
  let storage = {};
  try {
    storage = sessionStorage;
  } catch {}
  const renew = () => use(storage.scheme ? storage.scheme === "dark" : system.matches);
  button.addEventListener("click", () => ((storage.scheme = root.dataset.theme === "light" ? "dark" : "light"), renew()));
  system.addEventListener("change", () => (delete storage.scheme, renew()));
  renew();
}

const PARTS = {
  theme: startColourScheme,
  "item-dialog": startDialog,
  news: startNews,
  map: startMap,
  "unlabelled-list": startUnlabelled,
  "second-look": startSecondLook,
  "theme-list": startThemes,
  "cluster-list": startClusters,
  trials: startTrials,
  "surge-list": startSurges,
  "change-list": startChanges,
  history: startHistory,
  novel: startNovel,
  "duplicate-list": startDuplicates,
  "outlier-list": startOutliers,
  defects: startDefects,
  "reject-list": startRejects,
  sections: startSections,
};
for (const [id, start] of Object.entries(PARTS)) if (byId(id)) start();
source.start();
