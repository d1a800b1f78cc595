// A dense layer of 4 inputs and 3 units that adds one product a clock, on 4 cases, with stalls.
// With +bug, the product of case 2, unit 1 and input 2 is 64 too large.
//
// The files verilator.vcd and verilator.fst are from Verilator 5.006: built with --binary and
// --trace or --trace-fst, and run as obj_dir/Vmac_tb +bug +wave=NAME.
`timescale 1ns / 1ps
module mac (
    input logic clk, bug, out_ready,
    output logic out_valid = 0,
    output logic signed [7:0] out_data
);
  int step = 0, x, w;
  logic signed [19:0] acc, next;
  logic acc_en;

  assign x = (step / 12 * 37 + step % 4 * 53) % 256 - 128;
  assign w = (step / 4 % 3 * 29 + step % 4 * 71) % 256 - 128;
  assign next = 20'((step % 4 == 0 ? 100 : int'(acc)) + x * w + (bug && step == 30 ? 64 : 0));
  assign acc_en = step < 48 && !out_valid;

  always @(posedge clk) begin
    if (out_ready) out_valid <= 0;
    if (acc_en) begin
      acc <= next;
      step <= step + 1;
      out_valid <= step % 4 == 3;
      out_data <= next[13:6];
    end
  end
endmodule

module mac_tb;
  logic clk = 0, bug = 0, out_ready = 0, out_valid;
  logic [7:0] out_data;
  int cycle = 0;
  string wave;
  mac dut (.*);

  always #5 clk = !clk;
  always @(posedge clk) begin
    cycle <= cycle + 1;
    out_ready <= cycle % 3 == 0;
  end

  initial begin
    bug = $test$plusargs("bug") != 0;
    if ($value$plusargs("wave=%s", wave)) $dumpfile(wave);
    $dumpvars;
    #900 $finish;
  end
endmodule
