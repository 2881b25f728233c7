// Loads, decodes and paints HDR images. Values are linear, with the truth's white point at 1.
// viewer_images.py describes the encoding.

const MU = 5000;
const DISPLAY_GAMMA = 2.2;
const MIDDLE_GREY = 0.18;
const MAX_DISPLAYED_ERROR = 0.1;
const UNCLIPPED_FRACTION = 0.85;
const METERING_SAMPLE_COUNT = 4001;
// A canvas is painted from at most this many samples per canvas pixel and axis.
const MAX_OVERSAMPLING = 1.5;

// A channel's code is an exponent byte and a mantissa byte, so any tone curve is a table of 65,536 entries.
const LINEAR_VALUES = Float32Array.from({length: 65536}, (_, code) => (code & 255) * 2 ** ((code >> 8) - 136));
const MU_LAW_VALUES = LINEAR_VALUES.map(value => Math.log1p(MU * value) / Math.log1p(MU));

class HdrImage {
  constructor(width, height, visibilityReason, planes) {
    Object.assign(this, {width, height, visibilityReason, planes, area: width * height});
  }

  getCode(pixel, channel) {
    return this.planes[3 * this.area + pixel] << 8 | this.planes[channel * this.area + pixel];
  }

  getVisibility(pixel) {
    return this.planes[4 * this.area + pixel] / 255;
  }

  /** Return the mean absolute difference from `truth` of the mu-law values of one pixel. */
  getError(pixel, truth) {
    let sum = 0;
    for (let channel = 0; channel < 3; channel++) {
      sum += Math.abs(MU_LAW_VALUES[this.getCode(pixel, channel)] - MU_LAW_VALUES[truth.getCode(pixel, channel)]);
    }
    return sum / 3;
  }

  /** Return the exposure, in quarter stops, that maps the median green value to middle grey, or less to avoid clipping. */
  get meteredStops() {
    const stride = Math.ceil(this.area / METERING_SAMPLE_COUNT);
    const samples = Float32Array.from({length: this.area / stride}, (_, index) => LINEAR_VALUES[this.getCode(index * stride, 1)]);
    const median = samples.sort()[samples.length >> 1] || MIDDLE_GREY;
    const highlight = samples[Math.floor(UNCLIPPED_FRACTION * samples.length)];
    return Math.round(4 * Math.log2(Math.min(MIDDLE_GREY / median, 1 / highlight))) / 4;
  }
}

// Each script in the viewer directory calls receiveImage while it runs.
globalThis.receiveImage = (_key, width, height, visibilityReason, base64) => {
  document.currentScript.encodedImage = {width, height, visibilityReason, base64};
};

/** Load `viewer/KEY.js`. The promise is rejected if the file is missing or corrupt. */
async function loadImage(key) {
  const script = createElement("script", {src: `viewer/${key}.js`});
  await new Promise((resolve, reject) => {
    document.head.append(Object.assign(script, {onload: resolve, onerror: reject}));
  }).finally(() => script.remove());
  const {width, height, visibilityReason, base64} = script.encodedImage;
  const deflated = await fetch(`data:application/octet-stream;base64,${base64}`);
  const planes = await new Response(deflated.body.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  return new HdrImage(width, height, visibilityReason, new Uint8Array(planes));
}

/** Return the display byte of every code, for the mu-law or for an exposure of `stops`. */
function createToneCurve(mode, stops) {
  const curve = new Uint8ClampedArray(LINEAR_VALUES.length);
  const gain = 2 ** stops;
  for (let code = 0; code < curve.length; code++) {
    const exposed = LINEAR_VALUES[code] * gain;
    if (mode === "mu") curve[code] = 255 * MU_LAW_VALUES[code];
    else if (exposed > 1e-7) curve[code] = exposed >= 1 ? 255 : 255 * exposed ** (1 / DISPLAY_GAMMA);
  }
  return curve;
}

const paintBuffer = new OffscreenCanvas(1, 1);

/**
 * Paint the region `viewport` ({zoom, x, y}) of `image` on `canvas`. Only the pixels that it can show are computed.
 * `getHeat` maps a pixel index to a position from 0 to 1 on the colour bar. If it is null, `toneCurve` is applied.
 */
function paintImage(canvas, image, viewport, toneCurve, getHeat) {
  const region = {
    left: viewport.x * image.width,
    top: viewport.y * image.height,
    width: image.width / viewport.zoom,
    height: image.height / viewport.zoom,
  };
  const stride = Math.ceil(region.width / (canvas.width * MAX_OVERSAMPLING));
  const [left, top] = [Math.floor(region.left), Math.floor(region.top)];
  const samples = new ImageData(Math.ceil(region.width / stride) + 1, Math.ceil(region.height / stride) + 1);
  const {data, width, height} = samples;
  const {planes, area} = image;
  for (let row = 0, offset = 0; row < height; row++) {
    const rowStart = Math.min(top + row * stride, image.height - 1) * image.width;
    for (let column = 0; column < width; column++, offset += 4) {
      const pixel = rowStart + Math.min(left + column * stride, image.width - 1);
      if (getHeat) {
        // Red, green and blue rise in turn: black, red, yellow, white. The array clamps each to a byte.
        const heat = 3 * 255 * getHeat(pixel);
        data[offset] = heat;
        data[offset + 1] = heat - 255;
        data[offset + 2] = heat - 2 * 255;
      } else {
        const exponent = planes[3 * area + pixel] << 8;
        data[offset] = toneCurve[exponent | planes[pixel]];
        data[offset + 1] = toneCurve[exponent | planes[area + pixel]];
        data[offset + 2] = toneCurve[exponent | planes[2 * area + pixel]];
      }
      data[offset + 3] = 255;
    }
  }
  Object.assign(paintBuffer, {width, height}).getContext("2d").putImageData(samples, 0, 0);
  const context = canvas.getContext("2d");
  // From about four screen pixels per image pixel, individual pixels are shown.
  context.imageSmoothingEnabled = canvas.width < 4 * devicePixelRatio * region.width;
  const source = [region.left - left, region.top - top, region.width, region.height].map(length => length / stride);
  context.drawImage(paintBuffer, ...source, 0, 0, canvas.width, canvas.height);
}
