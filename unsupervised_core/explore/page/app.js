// Switch between the screens, and notice what others commit.

const POLL_MILLISECONDS = 2000;
const SCREENS = { Browse: null, Label: "label" };

function startScreens() {
  const leave = { mode: null, class: null, selected: null, dialog: null };
  const press = choices(byId("screens"), Object.keys(SCREENS), (it) => change({ ...leave, screen: SCREENS[it] }));
  let wasLabelling = false;
  onView(["screen"], async () => {
    const isLabelling = Boolean(view.screen);
    press(isLabelling ? "Label" : "Browse");
    byId("labelling").hidden = !isLabelling;
    byId("overview").hidden = isLabelling;
    byId("sections").classList.toggle("unseen", isLabelling);
    const comesBack = wasLabelling && !isLabelling;
    wasLabelling = isLabelling;
    // The map and the counts were rendered for one commit.
    if (comesBack && (await call("state")).commit !== data.app.commit) location.reload();
  });
}

async function watchStore() {
  for (let seen = data.app.version, isDown = false; ; await pause(POLL_MILLISECONDS)) {
    if (document.hidden) continue;
    try {
      const { version } = await call("state");
      if (view.screen) await showProgress();
      if (version !== seen && !byId("form-dialog").open) {
        seen = version;
        notify("The store has a new run or new names.", { button: action("Reload", () => location.reload()), lasts: true });
      }
      isDown = false;
    } catch (error) {
      if (!isDown) notify(error.message, { lasts: true });
      isDown = true;
    }
  }
}

function startApp() {
  addEventListener("unhandledrejection", ({ reason }) => notify(reason.message, { lasts: true }));
  for (const start of [startScreens, startFilters, startCuration, startLabelling, watchStore]) start();
}
