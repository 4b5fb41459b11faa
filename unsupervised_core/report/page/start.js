// Start each part that this run's page has.

function startColourScheme() {
  const [root, button] = [document.documentElement, byId("theme")];
  const system = matchMedia("(prefers-color-scheme: dark)");
  function use(isDark) {
    root.dataset.theme = isDark ? "dark" : "light";
    button.textContent = isDark ? "Light" : "Dark";
    emit("scheme");
  }
  button.addEventListener("click", () => use(root.dataset.theme === "light"));
  system.addEventListener("change", () => use(system.matches));
  use(system.matches);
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
