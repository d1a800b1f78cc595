-- The control of a block that stores a whole case and then gives one output a clock.
library ieee;
use ieee.std_logic_1164.all;

entity example_scan is
  generic (
    INPUTS                  : positive;  -- beats in a case
    DEPTHS, HEIGHTS, WIDTHS : positive   -- the output's shape
  );
  port (
    clk, rst             : in  std_logic;
    in_valid             : in  std_logic;
    in_ready             : out std_logic;
    out_valid            : out std_logic;
    out_ready            : in  std_logic;
    store                : out std_logic;  -- at this clock, store the input beat at `address`
    address              : out natural;
    compute              : out std_logic;  -- at this clock, register the output at these indices
    depth, height, width : out natural
  );
end entity;

architecture rtl of example_scan is
  signal full : std_logic;
begin
  in_ready <= not full;
  store <= in_valid and in_ready;
  compute <= full and (out_ready or not out_valid);

  process (clk)
  begin
    if rising_edge(clk) then
      if out_ready then
        out_valid <= '0';
      end if;
      if rst then
        full <= '0';
        out_valid <= '0';
        address <= 0;
        depth <= 0;
        height <= 0;
        width <= 0;
      elsif store then
        address <= address + 1 when address < INPUTS - 1 else 0;
        full <= '0' when address < INPUTS - 1 else '1';
      elsif compute then
        out_valid <= '1';
        width <= width + 1 when width < WIDTHS - 1 else 0;
        if width = WIDTHS - 1 then
          height <= height + 1 when height < HEIGHTS - 1 else 0;
          if height = HEIGHTS - 1 then
            depth <= depth + 1 when depth < DEPTHS - 1 else 0;
            full <= '1' when depth < DEPTHS - 1 else '0';
          end if;
        end if;
      end if;
    end if;
  end process;
end architecture;
