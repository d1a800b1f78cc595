-- The design of mac_tb.sv, clock for clock.
library ieee;
use ieee.std_logic_1164.all;
use ieee.numeric_std.all;

entity mac_tb is
  generic (BUG : boolean := false);
end;

architecture sim of mac_tb is
  type halves is array (0 to 1) of signed(3 downto 0);
  signal Clk, Out_Valid, Out_Ready : std_logic := '0';
  signal acc_en : boolean;
  signal Out_Data : signed(7 downto 0);
  signal nibbles : halves;
  signal acc : signed(19 downto 0);
  signal step, cycle : natural := 0;
begin
  Clk <= not Clk after 5 ns when now < 900 ns;
  acc_en <= step < 48 and Out_Valid = '0';
  nibbles <= (Out_Data(3 downto 0), Out_Data(7 downto 4));

  process (Clk)
    variable x, w : integer;
    variable sum : signed(19 downto 0);
  begin
    if rising_edge(Clk) then
      cycle <= cycle + 1;
      Out_Ready <= '1' when cycle mod 3 = 0 else '0';
      if Out_Ready then Out_Valid <= '0'; end if;
      if acc_en then
        x := (step / 12 * 37 + step mod 4 * 53) mod 256 - 128;
        w := (step / 4 mod 3 * 29 + step mod 4 * 71) mod 256 - 128;
        sum := to_signed(100, 20) when step mod 4 = 0 else acc;
        sum := sum + x * w;
        if BUG and step = 30 then sum := sum + 64; end if;
        acc <= sum after 1 ns;
        step <= step + 1;
        Out_Valid <= '1' when step mod 4 = 3 else '0';
        Out_Data <= sum(13 downto 6);
      end if;
    end if;
  end process;
end;
