// Uploading the files of a form.
import { inProject, request } from "./api.js";

const MOST_FILES = 10;
const MOST_MIB = 20;
const REUSED_MS = 600_000;

/** The `attachments` of a spec, from a form's file input named "attach". */
export async function attachmentsFrom(data) {
  const files = data.getAll("attach").filter((file) => file.name);
  if (files.length > MOST_FILES) throw new Error(`A task may have ${MOST_FILES} attachments: choose fewer.`);
  const large = files.find((file) => file.size > MOST_MIB * 2 ** 20);
  if (large) throw new Error(`${large.name} is over ${MOST_MIB} MiB: attach a smaller file.`);
  return Promise.all(files.map(uploadOnce));
}

// A form that is sent again must name the same artifacts, or it would be another request.
const uploaded = new Map();

async function uploadOnce(file) {
  const key = [inProject("artifacts"), file.name, file.size, file.lastModified].join();
  if (!(uploaded.get(key)?.until > Date.now()))
    uploaded.set(key, { attachment: await upload(file), until: Date.now() + REUSED_MS });
  return uploaded.get(key).attachment;
}

async function upload(file) {
  const url = inProject("artifacts", { name: file.name, media_type: file.type });
  const headers = { "content-type": "application/octet-stream" };
  const { id } = await (await request(url, { method: "POST", headers, body: file })).json();
  return { name: file.name, artifact_id: id };
}

/** For a textarea: a pasted screenshot joins the files of its form. */
export function attachPasted({ clipboardData, currentTarget: { form } }) {
  if (!clipboardData.files.length) return;
  const all = new DataTransfer();
  for (const file of form.elements.attach.files) all.items.add(file);
  for (const file of clipboardData.files) {
    // Browsers give every pasted image the same name.
    all.items.add(new File([file], `${all.files.length + 1}-${file.name}`, { type: file.type }));
  }
  form.elements.attach.files = all.files;
  form.elements.attach.dispatchEvent(new Event("input", { bubbles: true }));
}
