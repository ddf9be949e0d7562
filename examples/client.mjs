// A client for a YOLOv8 or YOLO11 export, whose output is a Float32Array of shape [1, 4 + classes, rows].
// It sends a sparse head in a binary frame. It needs Node 18 or later, on a little-endian machine.

export async function detect(url, detector, output, shape, image, threshold = 0.25) {
  const [, channels, rows] = shape;
  const cutoff = Math.fround(threshold); // Scores are compared as float32.
  const indices = [];
  const values = [];
  for (let row = 0; row < rows; row++) {
    let channel = 4;
    while (channel < channels && output[channel * rows + row] < cutoff) channel++; // A NaN passes.
    if (channel === channels) continue;
    indices.push(row);
    for (channel = 0; channel < channels; channel++) values.push(output[channel * rows + row]);
  }

  const count = indices.length;
  const head = {
    shape,
    indices: { dtype: "int32", shape: [count], data: { start: 0, length: 4 * count } },
    values: { dtype: "float32", shape: [count, channels], data: { start: 4 * count, length: 4 * values.length } },
    gated_at: threshold,
  };
  const request = { detector, heads: [head], images: [image], options: { score_threshold: threshold } };
  const header = new TextEncoder().encode(JSON.stringify(request));
  const data = [Int32Array.from(indices), Float32Array.from(values)];
  const body = new Blob(["BXW1", Uint32Array.of(header.length), header, ...data]);

  const headers = { "Content-Type": "application/x-boxwright", Accept: "application/json" };
  const response = await fetch(`${url}/v1/detect`, { method: "POST", headers, body });
  const reply = await response.json();
  if (!response.ok) throw new Error(`${reply.code}: ${reply.error}`);
  for (const { code, message } of reply.warnings) console.warn(`${code}: ${message}`);
  return reply.results[0];
}
