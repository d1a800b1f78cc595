// A lookup table. The input is cast to an index, whose bit pattern addresses a ROM.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_lookup #(
    parameter IN_BITS = 8, IN_SIGNED = 1, IN_FRACTION = 0, IN_ZERO_POINT = 0,
    parameter INDEX_BITS = 8, INDEX_SIGNED = 1, INDEX_FRACTION = 0,
    parameter INDEX_ROUNDING = 0, INDEX_OVERFLOW = 0,
    parameter TABLE_FILE = "", OUT_BITS = 8,
    parameter WIDE = 64
) (
    input  logic                clk,
    input  logic                rst,
    input  logic                in_valid,
    output logic                in_ready,
    input  logic [IN_BITS-1:0]  in_data,
    output logic                out_valid,
    input  logic                out_ready,
    output logic [OUT_BITS-1:0] out_data
);
  `include "example_casts.svh"

  logic [OUT_BITS-1:0] entries[0:2**INDEX_BITS-1];
`ifdef SYNTHESIS
  initial if (TABLE_FILE != "") $readmemh(TABLE_FILE, entries);
`else
  initial $readmemh(refmodel_pkg::in_set(TABLE_FILE), entries);
`endif

  wire signed [IN_BITS:0] pixel = {IN_SIGNED && in_data[IN_BITS-1], in_data};

  function automatic [INDEX_BITS-1:0] address(input wide_t x);
    address = fit(round_off(x - IN_ZERO_POINT, IN_FRACTION - INDEX_FRACTION, INDEX_ROUNDING),
                  INDEX_BITS, INDEX_SIGNED, INDEX_OVERFLOW);
  endfunction

  assign in_ready = out_ready || !out_valid;

  always @(posedge clk) begin
    if (rst) out_valid <= 0;
    else if (in_ready) out_valid <= in_valid;
    if (in_valid && in_ready) out_data <= entries[address(pixel)];
  end
endmodule
/* verilator lint_on WIDTH */
