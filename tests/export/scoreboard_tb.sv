// A 3-tap filter with a rounded, saturated output, watched by the scoreboard of its C model.
// +bug=1 rounds down, +bug=2 drops the last output, and +bug=3 sends nothing.
module scoreboard_tb;
  import refmodel_pkg::*;

  localparam int CASES = 20;
  int bug = 0, column = 0, sent = 0;
  logic clk = 0, in_valid = 0, out_valid = 0;
  logic signed [7:0] in_data = 0, older = 0, old = 0, out_data = 0;
  refmodel_scoreboard scoreboard = new;

  function automatic logic signed [7:0] filtered(int a, int b, int c);
    int sum = (3 * a - 5 * b + 7 * c + (bug == 1 ? 0 : 4)) >>> 3;
    return sum > 127 ? 127 : sum < -128 ? -128 : 8'(sum);
  endfunction

  always #5 clk = !clk;

  always @(posedge clk) begin
    in_valid <= 0;
    if (sent < CASES * REFMODEL_INPUT_SIZE && bug != 3) begin
      in_valid <= 1;
      in_data <= 8'($urandom);
      sent <= sent + 1;
    end
    out_valid <= in_valid && column >= 2 && !(bug == 2 && sent == CASES * REFMODEL_INPUT_SIZE);
    if (in_valid) begin
      out_data <= filtered(int'(older), int'(old), int'(in_data));
      {older, old} <= {old, in_data};
      column <= (column + 1) % REFMODEL_INPUT_SIZE;
      scoreboard.write_input(longint'(in_data));
    end
    if (out_valid) scoreboard.write_output(out_data);
  end

  initial begin
    longint level[], result[];
    void'($value$plusargs("bug=%d", bug));
    $display("no input gives status %0d", refmodel_run(level, result));
    level = new[REFMODEL_SIZE_INPUT];
    foreach (level[n]) level[n] = -80;
    if (refmodel_layer_fir(level, result) == REFMODEL_OK) $display("layer gives %0d", result[0]);
    #3000 $display("%s %s", scoreboard.passed() ? "PASS" : "FAIL", scoreboard.summary());
    $finish;
  end
endmodule
