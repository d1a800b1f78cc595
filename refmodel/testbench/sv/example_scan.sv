// The control of a block that stores a whole case and then gives one output a clock.
`timescale 1ns / 1ps
module example_scan #(
    parameter INPUTS = 1,  // beats in a case
    parameter DEPTHS = 1, HEIGHTS = 1, WIDTHS = 1  // the output's shape
) (
    input  logic   clk,
    input  logic   rst,
    input  logic   in_valid,
    output logic   in_ready,
    output logic   out_valid,
    input  logic   out_ready,
    output logic   store,    // at this clock, store the input beat at `address`
    output integer address,
    output logic   compute,  // at this clock, register the output at depth, height, width
    output integer depth,
    output integer height,
    output integer width
);
  logic full;

  assign in_ready = !full;
  assign store = in_valid && in_ready;
  assign compute = full && (out_ready || !out_valid);

  always @(posedge clk)
    if (rst) begin
      {full, out_valid, address, depth, height, width} <= 0;
    end else if (compute) begin
      out_valid <= 1;
      if (width < WIDTHS - 1) width <= width + 1;
      else begin
        width <= 0;
        if (height < HEIGHTS - 1) height <= height + 1;
        else begin
          height <= 0;
          depth <= depth < DEPTHS - 1 ? depth + 1 : 0;
          full <= depth < DEPTHS - 1;
        end
      end
    end else begin
      if (out_ready) out_valid <= 0;
      if (store) begin
        address <= address < INPUTS - 1 ? address + 1 : 0;
        full <= address == INPUTS - 1;
      end
    end
endmodule
