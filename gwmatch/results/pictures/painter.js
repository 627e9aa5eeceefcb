// Draws one shape with WebGL 2.
const bytes = text => Uint8Array.from(atob(text), c => c.charCodeAt(0));

const VERTEX = `#version 300 es
  layout(location = 0) in vec3 position; layout(location = 1) in vec3 colour;
  uniform mat4 turn; uniform vec2 scale; uniform float size; out vec3 place, paint;
  void main() {
    place = (turn * vec4(position, 1)).xyz; paint = colour;
    gl_Position = vec4(place.xy * scale, -0.3 * place.z, 1); gl_PointSize = size;
  }`;
const FRAGMENT = `#version 300 es
  precision highp float; in vec3 place, paint; uniform int kind; uniform vec3 ink; out vec4 pixel;
  void main() {
    float facing = abs(normalize(cross(dFdx(place) * 1e3, dFdy(place) * 1e3)).z);
    if (kind == 0 && length(gl_PointCoord - 0.5) > 0.5) discard;
    pixel = vec4(kind == 1 ? ink : paint * (kind == 0 ? 0.9 + 0.1 * place.z : 0.5 + 0.5 * facing), 1);
  }`;
const [POINTS, LINES, FACES] = [0, 1, 2];

// Returns a function of the camera and the colours, or null without WebGL 2.
function painter(canvas, shape) {
  const gl = canvas.getContext("webgl2", { preserveDrawingBuffer: true });
  if (!gl) return null;
  const program = gl.createProgram();
  for (const [type, source] of [[gl.VERTEX_SHADER, VERTEX], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  const uniform = name => gl.getUniformLocation(program, name);
  const upload = (target, text, buffer = gl.createBuffer()) => {
    const content = bytes(text);
    gl.bindBuffer(target, buffer);
    gl.bufferData(target, content, gl.STATIC_DRAW);
    return { buffer, length: content.length };
  };
  const [faces, edges, broken] = ["faces", "edges", "broken"].map(name => upload(gl.ELEMENT_ARRAY_BUFFER, shape[name]));
  const draw = (mode, { buffer, length }) => {
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, buffer);
    gl.drawElements(mode, length / 4, gl.UNSIGNED_INT, 0);
  };
  const points = upload(gl.ARRAY_BUFFER, shape.positions).length / 12;
  gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 0, 0);
  const paints = upload(gl.ARRAY_BUFFER, "").buffer;
  gl.vertexAttribPointer(1, 3, gl.UNSIGNED_BYTE, true, 0, 0);
  [0, 1].forEach(slot => gl.enableVertexAttribArray(slot));
  gl.enable(gl.DEPTH_TEST);
  gl.depthFunc(gl.LEQUAL);
  let held = null;

  return ({ turn, zoom }, colours) => {
    if (colours !== held) upload(gl.ARRAY_BUFFER, held = colours, paints);
    const width = canvas.width = canvas.clientWidth * devicePixelRatio;
    const height = canvas.height = canvas.clientHeight * devicePixelRatio;
    const side = Math.min(width, height) * zoom;
    gl.viewport(0, 0, width, height);
    gl.uniformMatrix4fv(uniform("turn"), false, turn.toFloat32Array());
    gl.uniform2f(uniform("scale"), side / width, side / height);
    gl.uniform1f(uniform("size"), Math.min(Math.max(0.7 * side / Math.sqrt(points), 2), 9 * devicePixelRatio));
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    if (faces.length) {
      gl.uniform1i(uniform("kind"), FACES);
      return draw(gl.TRIANGLES, faces);
    }
    gl.uniform1i(uniform("kind"), LINES);
    for (const [lines, ink] of [[edges, [0.8, 0.8, 0.8]], [broken, [0.92, 0.35, 0.3]]]) {
      gl.uniform3fv(uniform("ink"), ink);
      draw(gl.LINES, lines);
    }
    gl.clear(gl.DEPTH_BUFFER_BIT);
    gl.uniform1i(uniform("kind"), POINTS);
    gl.drawArrays(gl.POINTS, 0, points);
  };
}
