// Attachments: { name, type, kind, blob, leftOut }. They are read in the browser and sent inline in the request.

import { maxBodyBytes } from "./page-data.js";

const EXTENSIONS = {
  image: "png jpg jpeg gif webp avif heic heif".split(" "),
  document: "pdf docx pptx xlsx doc ppt xls odt odp ods rtf".split(" "),
  text: "txt md csv tsv json jsonl xml yaml yml toml log tex html css js ts py java c h cpp go rs sh sql".split(" "),
};
const LARGE_IMAGE_BYTES = 2 ** 20;
const MAX_SIDE_PIXELS = 2048;

export const ACCEPTED_EXTENSIONS = Object.values(EXTENSIONS).flatMap((extensions) => extensions.map((extension) => `.${extension}`)).join();
export const canReadAttachment = ({ features }, { kind }) => ({ image: features.images, document: features.files, text: true })[kind];

/** Validate `file` and return it as an attachment whose name is unique among `existingFiles`. */
export async function readAttachment(file, existingFiles) {
  const extension = file.name.toLowerCase().split(".").at(-1);
  const kind = Object.keys(EXTENSIONS).find((kind) => EXTENSIONS[kind].includes(extension)) ?? (file.type.startsWith("text/") && "text");
  if (!kind) throw new Error(`${file.name} cannot be attached. Attach an image, a text or CSV file, or a PDF, Word, PowerPoint or Excel document.`);
  if (!file.size) throw new Error(`${file.name} is empty.`);
  const content = kind === "image" && file.size > LARGE_IMAGE_BYTES ? await downscaleImage(file) : file;
  if ((content.size * 4) / 3 > maxBodyBytes) {
    const maxMebibytes = (maxBodyBytes * 3) / 4 / 2 ** 20;
    throw new Error(`${file.name} is too large. An attachment may have up to ${maxMebibytes} MiB.`);
  }
  // Windows reports an Excel media type for CSV files. The bytes are copied, since the file on disk may change.
  const type = kind === "text" ? "text/plain" : content.type || "application/octet-stream";
  const blob = new Blob([await content.arrayBuffer()], { type });
  return { name: makeUniqueName(file.name, existingFiles), type, kind, blob, leftOut: false };
}

function makeUniqueName(requestedName, existingFiles) {
  let name = requestedName;
  for (let suffix = 2; existingFiles.some((other) => other.name === name); suffix++) {
    name = requestedName.replace(/(\.[^.]*)?$/, `-${suffix}$1`);
  }
  return name;
}

/**
 * Return `file` as a JPEG of at most MAX_SIDE_PIXELS per side. A phone photo can reach the body limit on AWS,
 * and is resent with every turn.
 */
async function downscaleImage(file) {
  const image = await createImageBitmap(file).catch(() => null);
  if (!image) return file; // the gateway decodes more formats than a browser, and reports a corrupt file
  const scale = Math.min(1, MAX_SIDE_PIXELS / Math.max(image.width, image.height));
  const [width, height] = [image.width, image.height].map((side) => Math.ceil(side * scale));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, width, height);
  return context.canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

export function readDataUrl({ blob }) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
