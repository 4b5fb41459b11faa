// Dialogs that ask for something and then act, and the notice at the foot of the page.

const NOTICE_MILLISECONDS = 8000;

const action = (text, onclick, attributes) => h("button.quiet", { type: "button", onclick, ...attributes }, text);
const labelled = (text, control) => h("label.field", h("span", text), control);
const checkbox = (attributes, ...children) => h("label.check", h("input", { type: "checkbox", ...attributes }), children);

let noticeTimer;
function notify(text, { button, lasts } = {}) {
  const close = h("button", { "aria-label": "Dismiss", onclick: () => show(byId("notice")) }, "×");
  show(byId("notice"), h("bdi", text), button, close);
  clearTimeout(noticeTimer);
  if (!lasts) noticeTimer = setTimeout(() => show(byId("notice")), NOTICE_MILLISECONDS);
}

/** `act` gets the form's values. The dialog stays while it works, and shows any error. */
function ask({ title, note, fields, verb, busy = "Working…", act }) {
  const [dialog, status] = [byId("form-dialog"), h("p.meta", { role: "status" })];
  const cancel = action("Cancel", () => dialog.close());
  const controls = h("fieldset", fields, h("div.buttons", status, cancel, h("button.primary", verb)));
  async function onsubmit(event) {
    event.preventDefault();
    const values = new FormData(event.target);
    [controls.disabled, dialog.oncancel] = [true, (it) => it.preventDefault()];
    show(status, busy);
    try {
      await act(values);
      dialog.close();
    } catch (error) {
      show(status, h("span.bad", error.message));
    }
    [controls.disabled, dialog.oncancel] = [false, null];
    if (dialog.open) (controls.querySelector("input, select, textarea") ?? cancel).focus();
  }
  dialog.setAttribute("aria-label", title);
  show(dialog, h("form", { onsubmit }, h("h3", h("bdi", title)), note && h("p.note", note), controls));
  dialog.showModal();
  dialog.querySelector('input[type="text"]')?.select();
}
